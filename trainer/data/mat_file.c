#include "trainer/data/mat_file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "common/base/text.h"
#include "trainer/data/little_endian.h"

enum { HEADER_BYTES = 128, TAG_BYTES = 8, TEXT_BYTES = 256 };
enum { UINT8 = 2, INT16, UINT16, INT32, UINT32, DOUBLE = 9, MATRIX = 14, COMPRESSED, UTF8, UTF16 };
enum { STRUCT_CLASS = 2, CHAR_CLASS = 4 };

typedef struct {
    uint32_t type;
    const uint8_t *bytes;
    size_t count;
} element;

typedef struct {
    const char *variable, *field;
    el_name_list *out;
    bool found;
} query;

static el_status damaged(el_error *err)
{
    return el_fail(err, EL_INVALID, "it is a damaged MAT-file");
}

/* Takes the first element off `rest`. One of up to 4 bytes may share 8 bytes with its tag. */
static bool take(element *rest, element *out)
{
    if (rest->count < TAG_BYTES) return false;
    uint32_t tag = el_little_endian(rest->bytes, 4);
    size_t start = tag >> 16 ? 4 : TAG_BYTES;
    *out = (element){tag & 0xffff, rest->bytes + start,
                     tag >> 16 ? tag >> 16 : el_little_endian(rest->bytes + 4, 4)};
    size_t end = start + out->count;
    if (end > rest->count) return false;
    if (out->type != COMPRESSED) end = EL_MIN((end + 7) / 8 * 8, rest->count);
    rest->bytes += end;
    rest->count -= end;
    return true;
}

/* Takes a matrix's flags, dimensions and name off it, which leaves its values. */
static bool open_matrix(element *matrix, int *class, element *name)
{
    element flags;
    element dimensions;
    if (matrix->type != MATRIX || !take(matrix, &flags) || flags.count == 0) return false;
    *class = flags.bytes[0];
    return take(matrix, &dimensions) && take(matrix, name);
}

/* MATLAB stores values in the narrowest type that holds them. 0 for one that we do not read. */
static size_t value_bytes(uint32_t type)
{
    if (type == UINT8 || type == UTF8) return 1;
    if (type == INT16 || type == UINT16 || type == UTF16) return 2;
    if (type == INT32 || type == UINT32) return 4;
    return type == DOUBLE ? sizeof(double) : 0;
}

static bool read_value(element matrix, char out[TEXT_BYTES])
{
    int class;
    element name;
    element values;
    if (!open_matrix(&matrix, &class, &name) || !take(&matrix, &values)) return false;
    size_t width = value_bytes(values.type);
    if (width == 0 || values.count / width >= TEXT_BYTES) return false;
    if (class == CHAR_CLASS) {
        for (size_t i = 0; i < values.count / width; i++)
            *out++ = (char)values.bytes[i * width];
        *out = '\0';
        return true;
    }
    if (values.count != width) return false;
    double number = el_little_endian(values.bytes, EL_MIN(width, 4));
    if (values.type == DOUBLE) memcpy(&number, values.bytes, sizeof number);
    return number >= 0 && number == floor(number) && el_format(out, TEXT_BYTES, "%.0f", number);
}

static bool is_named(const uint8_t *bytes, size_t count, const char *name)
{
    return strnlen((const char *)bytes, count) == strlen(name) &&
           memcmp(bytes, name, strlen(name)) == 0;
}

/* A struct array has the fields' names in slots of one length, and then each element's fields. */
static el_status search_variable(element matrix, query *wanted, el_error *err)
{
    int class;
    element name;
    if (!open_matrix(&matrix, &class, &name)) return damaged(err);
    if (class != STRUCT_CLASS || !is_named(name.bytes, name.count, wanted->variable)) return EL_OK;
    element length;
    element names;
    if (!take(&matrix, &length) || length.count != 4 || !take(&matrix, &names)) return damaged(err);
    size_t slot = el_little_endian(length.bytes, 4);
    if (slot == 0 || slot > names.count) return damaged(err);
    for (size_t i = 0; matrix.count > 0; i = (i + 1) % (names.count / slot)) {
        element value;
        char text[TEXT_BYTES];
        if (!take(&matrix, &value)) return damaged(err);
        if (!is_named(names.bytes + i * slot, slot, wanted->field)) continue;
        if (!read_value(value, text))
            return el_fail(err, EL_INVALID, "%s.%s is neither a short text nor a whole number",
                           wanted->variable, wanted->field);
        EL_TRY(el_name_list_add(wanted->out, text, 0, false, err));
        wanted->found = true;
    }
    return EL_OK;
}

static el_status search_compressed(element packed, query *wanted, el_error *err)
{
    uLongf count = EL_MAT_LIMIT_BYTES;
    uint8_t *bytes = malloc(count);
    int code = bytes ? uncompress(bytes, &count, packed.bytes, packed.count) : Z_MEM_ERROR;
    element matrix;
    el_status status;
    if (code == Z_MEM_ERROR)
        status = el_fail_nomem(err, "unpacking it");
    else if (code == Z_OK && take(&(element){0, bytes, count}, &matrix))
        status = search_variable(matrix, wanted, err);
    else
        status = damaged(err);
    free(bytes);
    return status;
}

el_status el_mat_read_field(const uint8_t *bytes, size_t count, const char *variable,
                            const char *field, el_name_list *out, el_error *err)
{
    if (count < HEADER_BYTES || memcmp(bytes + HEADER_BYTES - 4, "\0\1IM", 4) != 0)
        return el_fail(err, EL_INVALID, "it is not a little-endian MAT-file of level 5");
    query wanted = {variable, field, out, false};
    element rest = {0, bytes + HEADER_BYTES, count - HEADER_BYTES};
    while (!wanted.found && rest.count > 0) {
        element next;
        if (!take(&rest, &next)) return damaged(err);
        EL_TRY((next.type == COMPRESSED ? search_compressed : search_variable)(next, &wanted, err));
    }
    return wanted.found ? EL_OK : el_fail(err, EL_INVALID, "it has no %s.%s", variable, field);
}
