#include "storage/torch/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/net.h"

void el_buffer_put(el_buffer *buffer, const void *bytes, size_t count)
{
    if (buffer->failed || count == 0) return;
    if (count > buffer->capacity - buffer->count) {
        size_t capacity = 2 * (buffer->count + count);
        uint8_t *grown = realloc(buffer->bytes, capacity);
        buffer->failed = !grown;
        if (!grown) return;
        buffer->bytes = grown;
        buffer->capacity = capacity;
    }
    memcpy(buffer->bytes + buffer->count, bytes, count);
    buffer->count += count;
}

void el_buffer_put_number(el_buffer *buffer, uint64_t number, size_t bytes)
{
    uint8_t encoded[sizeof number];
    el_put_u64(encoded, number);
    el_buffer_put(buffer, encoded, bytes);
}
