#include "storage/torch/types.h"

#include "common/base/text.h"
#include "storage/layout.h"

static const el_torch_type types[] = {
    {"F32", "float32", "FloatStorage"},
    {"F64", "float64", "DoubleStorage"},
    {"F16", "float16", "HalfStorage"},
    {"BF16", "bfloat16", "BFloat16Storage"},
    {"I64", "int64", "LongStorage"},
    {"I32", "int32", "IntStorage"},
    {"I16", "int16", "ShortStorage"},
    {"I8", "int8", "CharStorage"},
    {"U8", "uint8", "ByteStorage"},
    {"BOOL", "bool", "BoolStorage"},
    {"C64", "complex64", "ComplexFloatStorage"},
    {"U16", "uint16", NULL},
    {"U32", "uint32", NULL},
    {"U64", "uint64", NULL},
    {"F8_E4M3", "float8_e4m3fn", NULL},
    {"F8_E5M2", "float8_e5m2", NULL},
    {"F8_E4M3FNUZ", "float8_e4m3fnuz", NULL},
    {"F8_E5M2FNUZ", "float8_e5m2fnuz", NULL},
    {"F8_E8M0", "float8_e8m0fnu", NULL},
    {EL_DTYPE_F4_PAIR, "float4_e2m1fn_x2", NULL},
};

const el_torch_type *el_torch_type_find(const char *name)
{
    for (const el_torch_type *type = types; type < types + EL_COUNT(types); type++)
        if (el_same(name, type->dtype) || el_same(name, type->name) ||
            (type->storage && el_same(name, type->storage)))
            return type;
    return NULL;
}

size_t el_torch_storage_element_bytes(const char *storage)
{
    const el_torch_type *type = el_torch_type_find(storage);
    if (type) return el_dtype_bytes(type->dtype);
    if (el_same(storage, "ComplexDoubleStorage")) return 16;
    if (el_same(storage, "QInt32Storage")) return 4;
    return el_starts_with(storage, "Q") || el_ends_with(storage, "UntypedStorage");
}
