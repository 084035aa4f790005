/* JSON objects, one a line, over a socket, a pipe or a growing file. */
#ifndef EL_COMMON_BASE_CHANNEL_H
#define EL_COMMON_BASE_CHANNEL_H

#include <jansson.h>
#include <stdbool.h>

#include "common/base/error.h"

enum { EL_LINE_LIMIT_BYTES = 16 << 20 };

/* A queue of bytes that is taken out in lines. Zero is an empty queue. */
typedef struct {
    char *bytes;
    size_t start, end, capacity;
} el_lines;

void el_lines_deinit(el_lines *lines);
/* False if memory, or EL_LINE_LIMIT_BYTES of waiting bytes, is exceeded. */
bool el_lines_add(el_lines *lines, const void *bytes, size_t count);
/* The next whole line that holds a JSON object, or NULL. Other lines are dropped. */
json_t *el_lines_take(el_lines *lines);
/* Adds what one read of `fd` gives. False at the end of the input or on an error; a descriptor
 * that would block is neither. */
bool el_lines_read(el_lines *lines, int fd);

/* Adds `message` as one line, and releases it. False if it is NULL or does not fit. */
bool el_lines_add_json(el_lines *lines, json_t *message);
/* Sends as much of the queue as a socket takes, which is all if it blocks. False if it is lost. */
bool el_lines_send(el_lines *lines, int fd);
bool el_lines_empty(const el_lines *lines);

#endif
