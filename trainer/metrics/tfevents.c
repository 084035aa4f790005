#include "trainer/metrics/tfevents.h"

#include <string.h>

#include "common/base/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are written as they lie");

/* A field's key is its number and then three bits for its encoding. */
enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
enum {
    EVENT_WALL_TIME = 1 << 3 | FIXED64,
    EVENT_STEP = 2 << 3 | VARINT,
    EVENT_FILE_VERSION = 3 << 3 | DELIMITED,
    EVENT_SUMMARY = 5 << 3 | DELIMITED,
    EVENT_SESSION_LOG = 7 << 3 | DELIMITED,
    SESSION_STATUS = 1 << 3 | VARINT,
    SUMMARY_VALUE = 1 << 3 | DELIMITED,
    VALUE_TAG = 1 << 3 | DELIMITED,
    VALUE_SIMPLE = 2 << 3 | FIXED32,
};
/* The event's length and that length's checksum. */
enum { FRAME_HEAD_BYTES = 12 };
enum { STATUS_START = 1 };

static uint8_t *put(uint8_t *at, const void *bytes, size_t count)
{
    memcpy(at, bytes, count);
    return at + count;
}

/* CRC-32C, masked as TFRecord does. zlib has only the other polynomial. */
static uint8_t *put_checksum(uint8_t *at, const uint8_t *bytes, size_t count)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1) * 0x82f63b78U;
    }
    crc = ~crc;
    uint32_t masked = (crc >> 15 | crc << 17) + 0xa282ead8U;
    return put(at, &masked, sizeof masked);
}

/* Nothing here is long enough for a length of more than one byte. Returns where the field begins.
 */
static uint8_t *open_field(uint8_t *at, uint8_t key)
{
    *at = key;
    return at + 2;
}

static uint8_t *close_field(uint8_t *begin, uint8_t *end)
{
    EL_ASSERT(end - begin < 128);
    begin[-1] = (uint8_t)(end - begin);
    return end;
}

static uint8_t *put_text(uint8_t *at, uint8_t key, const char *text)
{
    uint8_t *begin = open_field(at, key);
    return close_field(begin, put(begin, text, strlen(text)));
}

static uint8_t *open_record(uint8_t *record, double unix_seconds)
{
    record[FRAME_HEAD_BYTES] = EVENT_WALL_TIME;
    return put(record + FRAME_HEAD_BYTES + 1, &unix_seconds, sizeof unix_seconds);
}

static size_t close_record(uint8_t *record, uint8_t *end)
{
    uint8_t *event = record + FRAME_HEAD_BYTES;
    uint64_t length = (uint64_t)(end - event);
    (void)put_checksum(put(record, &length, sizeof length), record, sizeof length);
    return (size_t)(put_checksum(end, event, length) - record);
}

size_t el_tf_heading(uint8_t *out, double unix_seconds)
{
    uint8_t *at = open_record(out, unix_seconds);
    size_t version_bytes = close_record(out, put_text(at, EVENT_FILE_VERSION, "brain.Event:2"));
    /* A session's start, at step 0 as it names none. */
    uint8_t *start = out + version_bytes;
    uint8_t *log = at = open_field(open_record(start, unix_seconds), EVENT_SESSION_LOG);
    *at++ = SESSION_STATUS;
    *at++ = STATUS_START;
    return version_bytes + close_record(start, close_field(log, at));
}

size_t el_tf_scalars(uint8_t *out, double unix_seconds, uint64_t step, const el_tf_scalar *scalars,
                     size_t count)
{
    EL_ASSERT(count <= EL_TF_MAX_SCALARS);
    uint8_t *at = open_record(out, unix_seconds);
    *at++ = EVENT_STEP;
    for (; step >= 128; step >>= 7)
        *at++ = (uint8_t)(step | 128);
    *at++ = (uint8_t)step;
    uint8_t *summary = at = open_field(at, EVENT_SUMMARY);
    for (size_t i = 0; i < count; i++) {
        EL_ASSERT(strlen(scalars[i].tag) <= EL_TF_MAX_TAG_BYTES);
        uint8_t *value = open_field(at, SUMMARY_VALUE);
        at = put_text(value, VALUE_TAG, scalars[i].tag);
        *at++ = VALUE_SIMPLE;
        at = close_field(value, put(at, &scalars[i].value, sizeof(float)));
    }
    return close_record(out, close_field(summary, at));
}
