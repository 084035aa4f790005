#include "common/base/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

void el_lines_deinit(el_lines *lines)
{
    free(lines->bytes);
    *lines = (el_lines){0};
}

bool el_lines_empty(const el_lines *lines)
{
    return lines->start == lines->end;
}

bool el_lines_add(el_lines *lines, const void *bytes, size_t count)
{
    if (count == 0) return true;
    size_t waiting = lines->end - lines->start;
    if (count > EL_LINE_LIMIT_BYTES - waiting) return false;
    if (lines->start > 0) memmove(lines->bytes, lines->bytes + lines->start, waiting);
    lines->start = 0;
    lines->end = waiting;
    if (waiting + count > lines->capacity) {
        size_t capacity = 2 * (waiting + count);
        char *grown = realloc(lines->bytes, capacity);
        if (!grown) return false;
        lines->bytes = grown;
        lines->capacity = capacity;
    }
    memcpy(lines->bytes + waiting, bytes, count);
    lines->end += count;
    return true;
}

json_t *el_lines_take(el_lines *lines)
{
    while (!el_lines_empty(lines)) {
        const char *line = lines->bytes + lines->start;
        const char *newline = memchr(line, '\n', lines->end - lines->start);
        if (!newline) break;
        size_t length = (size_t)(newline - line);
        lines->start += length + 1;
        json_t *message = json_loadb(line, length, 0, NULL);
        if (json_is_object(message)) return message;
        json_decref(message);
    }
    return NULL;
}

bool el_lines_read(el_lines *lines, int fd)
{
    char block[65536];
    ssize_t got = read(fd, block, sizeof block);
    if (got < 0) return errno == EAGAIN || errno == EINTR;
    return got > 0 && el_lines_add(lines, block, (size_t)got);
}

bool el_lines_add_json(el_lines *lines, json_t *message)
{
    char *text = message ? json_dumps(message, JSON_COMPACT) : NULL;
    json_decref(message);
    if (!text) return false;
    size_t length = strlen(text);
    text[length] = '\n';
    bool added = el_lines_add(lines, text, length + 1);
    free(text);
    return added;
}

bool el_lines_send(el_lines *lines, int fd)
{
    while (!el_lines_empty(lines)) {
        ssize_t sent =
            send(fd, lines->bytes + lines->start, lines->end - lines->start, MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR) continue;
        if (sent < 0) return errno == EAGAIN;
        lines->start += (size_t)sent;
    }
    return true;
}
