#include "storage/torch/zip_writer.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum { VERSION = 45, FIRST_DATE = 0x21, ALIGNMENT = 64, ZIP64_TAG = 1, PADDING_TAG = 0x4246 };
enum { LOCAL_HEADER_BYTES = 30, TAG_BYTES = 4, SIZES_BYTES = 16, OFFSET_BYTES = 8 };
enum { END64_REST_BYTES = 44 };

/* Stands in a field whose value is in the zip64 record. */
#define ELSEWHERE UINT64_MAX

typedef struct {
    uint64_t value;
    size_t bytes;
} field;

static void put_fields(el_buffer *out, const field *fields, size_t count)
{
    for (size_t i = 0; i < count; i++)
        el_buffer_put_number(out, fields[i].value, fields[i].bytes);
}

#define PUT(out, ...)                                                                              \
    put_fields(out, (const field[]){__VA_ARGS__}, EL_COUNT(((const field[]){__VA_ARGS__})))

/* Version, flags, method, time, date, checksum, both sizes, and the lengths of what follows. */
static void put_description(el_buffer *out, uLong checksum, const char *name, size_t extra_bytes)
{
    PUT(out, {VERSION, 2}, {0, 2}, {0, 2}, {0, 2}, {FIRST_DATE, 2}, {checksum, 4}, {ELSEWHERE, 4},
        {ELSEWHERE, 4}, {strlen(name), 2}, {extra_bytes, 2});
}

static el_status write_buffer(el_zip_writer *zip, const el_buffer *buffer, el_error *err)
{
    if (buffer->failed) return el_fail_nomem(err, "writing a zip archive");
    zip->offset += buffer->count;
    return el_atomic_file_write(zip->draft, buffer->bytes, buffer->count, err);
}

el_status el_zip_add(el_zip_writer *zip, const char *name, const void *bytes, size_t count,
                     el_error *err)
{
    uLong checksum = crc32_z(0, bytes, count);
    el_buffer *listed = &zip->directory;
    el_buffer_put(listed, "PK\1\2", 4);
    PUT(listed, {VERSION, 2});
    put_description(listed, checksum, name, TAG_BYTES + SIZES_BYTES + OFFSET_BYTES);
    PUT(listed, {0, 2}, {0, 2}, {0, 2}, {0, 4}, {ELSEWHERE, 4}); /* comment, disk, modes, offset */
    el_buffer_put(listed, name, strlen(name));
    PUT(listed, {ZIP64_TAG, 2}, {SIZES_BYTES + OFFSET_BYTES, 2}, {count, 8}, {count, 8},
        {zip->offset, 8});
    zip->entries++;

    size_t extra_bytes = TAG_BYTES + SIZES_BYTES + TAG_BYTES;
    size_t padding = -(zip->offset + LOCAL_HEADER_BYTES + strlen(name) + extra_bytes) % ALIGNMENT;
    el_buffer header = {0};
    el_buffer_put(&header, "PK\3\4", 4);
    put_description(&header, checksum, name, extra_bytes + padding);
    el_buffer_put(&header, name, strlen(name));
    PUT(&header, {ZIP64_TAG, 2}, {SIZES_BYTES, 2}, {count, 8}, {count, 8}, {PADDING_TAG, 2},
        {padding, 2});
    el_buffer_put(&header, (const char[ALIGNMENT]){0}, padding);
    el_status status = write_buffer(zip, &header, err);
    free(header.bytes);
    EL_TRY(status);
    zip->offset += count;
    return el_atomic_file_write(zip->draft, bytes, count, err);
}

el_status el_zip_finish(el_zip_writer *zip, el_error *err)
{
    el_buffer *out = &zip->directory;
    uint64_t listed_bytes = out->count;
    el_buffer_put(out, "PK\6\6", 4);
    PUT(out, {END64_REST_BYTES, 8}, {VERSION, 2}, {VERSION, 2}, {0, 4}, {0, 4}, {zip->entries, 8},
        {zip->entries, 8}, {listed_bytes, 8}, {zip->offset, 8});
    el_buffer_put(out, "PK\6\7", 4); /* which points to the record above */
    PUT(out, {0, 4}, {zip->offset + listed_bytes, 8}, {1, 4});
    el_buffer_put(out, "PK\5\6", 4);
    PUT(out, {0, 2}, {0, 2}, {ELSEWHERE, 2}, {ELSEWHERE, 2}, {ELSEWHERE, 4}, {ELSEWHERE, 4},
        {0, 2});
    return write_buffer(zip, out, err);
}
