#include "storage/weights/elements.h"

#include <math.h>
#include <string.h>

#include "common/base/text.h"
#include "storage/layout.h"

#define NATIVE_READER(name, type)                                                                  \
    static double name(const uint8_t *element)                                                     \
    {                                                                                              \
        type value;                                                                                \
        memcpy(&value, element, sizeof value);                                                     \
        return (double)value;                                                                      \
    }

NATIVE_READER(read_u8, uint8_t)
NATIVE_READER(read_i8, int8_t)
NATIVE_READER(read_u16, uint16_t)
NATIVE_READER(read_i16, int16_t)
NATIVE_READER(read_u32, uint32_t)
NATIVE_READER(read_i32, int32_t)
NATIVE_READER(read_u64, uint64_t)
NATIVE_READER(read_i64, int64_t)
NATIVE_READER(read_f32, float)
NATIVE_READER(read_f64, double)

/* A sign, a biased exponent and a fraction, with subnormal numbers and no special values. */
static double small_float(unsigned bits, int exponent_bits, int fraction_bits)
{
    unsigned fraction = bits & ((1U << fraction_bits) - 1);
    int exponent = (int)(bits >> fraction_bits) & ((1 << exponent_bits) - 1);
    int bias = (1 << (exponent_bits - 1)) - 1;
    if (exponent > 0) fraction |= 1U << fraction_bits;
    double magnitude = ldexp(fraction, EL_MAX(exponent, 1) - bias - fraction_bits);
    return bits >> (exponent_bits + fraction_bits) ? -magnitude : magnitude;
}

static double half_float(unsigned bits)
{
    double value = small_float(bits, 5, 10);
    if ((bits & 0x7c00) != 0x7c00) return value;
    return bits & 0x3ff ? NAN : copysign(INFINITY, value);
}

static double read_f16(const uint8_t *element)
{
    return half_float(element[0] | (unsigned)element[1] << 8);
}

static double read_bf16(const uint8_t *element)
{
    return read_f32((const uint8_t[]){0, 0, element[0], element[1]});
}

static double read_e5m2(const uint8_t *element)
{
    return half_float((unsigned)*element << 8);
}

static double read_e4m3(const uint8_t *element)
{
    return (*element & 0x7f) == 0x7f ? NAN : small_float(*element, 4, 3);
}

/* These two have a bias that is one higher, and their only NaN where -0 would be. */
static double read_e4m3_fnuz(const uint8_t *element)
{
    return *element == 0x80 ? NAN : small_float(*element, 4, 3) / 2;
}

static double read_e5m2_fnuz(const uint8_t *element)
{
    return *element == 0x80 ? NAN : small_float(*element, 5, 2) / 2;
}

static double read_e8m0(const uint8_t *element)
{
    return *element == 0xff ? NAN : ldexp(1, *element - 127);
}

static double read_low_e2m1(const uint8_t *element)
{
    return small_float(*element & 0xfU, 2, 1);
}

static double read_high_e2m1(const uint8_t *element)
{
    return small_float(*element >> 4U, 2, 1);
}

static double read_imaginary(const uint8_t *element)
{
    return read_f32(element + sizeof(float));
}

el_element_reader *el_second_reader_for(const char *dtype)
{
    if (el_same(dtype, "C64")) return read_imaginary;
    return el_same(dtype, EL_DTYPE_F4_PAIR) ? read_high_e2m1 : NULL;
}

el_element_reader *el_element_reader_for(const char *dtype)
{
    static const struct {
        const char *dtype;
        el_element_reader *read;
    } readers[] = {
        {"F32", read_f32},
        {"F64", read_f64},
        {"F16", read_f16},
        {"BF16", read_bf16},
        {"C64", read_f32},
        {"F8_E4M3", read_e4m3},
        {"F8_E5M2", read_e5m2},
        {"BOOL", read_u8},
        {"U8", read_u8},
        {"I8", read_i8},
        {"U16", read_u16},
        {"I16", read_i16},
        {"U32", read_u32},
        {"I32", read_i32},
        {"U64", read_u64},
        {"I64", read_i64},
        {"F8_E4M3FNUZ", read_e4m3_fnuz},
        {"F8_E5M2FNUZ", read_e5m2_fnuz},
        {"F8_E8M0", read_e8m0},
        {EL_DTYPE_F4_PAIR, read_low_e2m1},
    };
    size_t i = 0;
    while (!el_same(readers[i].dtype, dtype))
        EL_ASSERT(++i < EL_COUNT(readers));
    return readers[i].read;
}

bool el_dtype_is_real(const char *dtype)
{
    return (dtype[0] == 'F' && !el_same(dtype, EL_DTYPE_F4_PAIR)) || el_same(dtype, "BF16");
}

bool el_elements_convertible(const char *from_dtype, const char *to_dtype)
{
    if (el_same(from_dtype, EL_DTYPE_OBJECT)) return false;
    if (el_same(from_dtype, to_dtype)) return true;
    if (el_same(to_dtype, "F32") || el_same(to_dtype, "F64")) return el_dtype_is_real(from_dtype);
    /* Files that were halved tensor by tensor have their batch counters as real numbers. */
    return el_same(to_dtype, "I64") && !el_second_reader_for(from_dtype);
}

static void write_element(uint8_t *to, char kind, size_t bytes, double value)
{
    if (kind == 'I') {
        int64_t whole = fabs(value) < 0x1p63 ? (int64_t)value : 0;
        memcpy(to, &whole, bytes);
    } else if (bytes == sizeof(float)) {
        memcpy(to, &(float){(float)value}, bytes);
    } else {
        memcpy(to, &value, bytes);
    }
}

void el_elements_convert(uint8_t *to, const char *to_dtype, const uint8_t *from,
                         const char *from_dtype, size_t count)
{
    size_t to_bytes = el_dtype_bytes(to_dtype);
    size_t from_bytes = el_dtype_bytes(from_dtype);
    EL_ASSERT(el_elements_convertible(from_dtype, to_dtype));
    if (el_same(from_dtype, to_dtype)) {
        memcpy(to, from, count * to_bytes);
        return;
    }
    el_element_reader *read = el_element_reader_for(from_dtype);
    for (size_t i = 0; i < count; i++)
        write_element(to + i * to_bytes, to_dtype[0], to_bytes, read(from + i * from_bytes));
}
