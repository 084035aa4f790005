#include "agent/supervise/echo.h"

#include <string.h>

#include "common/base/console.h"

/* The filters have commas between them, and two commas stand for one. */
static bool matches(const char *filters, const char *line, size_t length)
{
    while (*filters) {
        char filter[EL_ECHO_PIECE_BYTES];
        size_t used = 0;
        for (; *filters && (*filters != ',' || *++filters == ','); filters++)
            if (used < sizeof filter) filter[used++] = *filters;
        if (used > 0 && memmem(line, length, filter, used)) return true;
    }
    return false;
}

/* A progress bar ends its lines with a carriage return. Returns 0 if no line ends here. */
static size_t line_length(const char *text, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        if (text[i] == '\n' || (text[i] == '\r' && i + 1 < bytes && text[i + 1] != '\n'))
            return i + 1;
    return 0;
}

static void show(el_echo *echo, const char *text, size_t length, bool ends_line)
{
    char out[PIPE_BUF];
    size_t used = echo->mid_line ? 0 : strlen(echo->prefix);
    memcpy(out, echo->prefix, used);
    memcpy(out + used, text, length);
    used += length;
    if (ends_line && (used == 0 || (out[used - 1] != '\n' && out[used - 1] != '\r')))
        out[used++] = '\n';
    el_console_write(echo->console, out, used);
    if (echo->filters && matches(echo->filters, text, length))
        el_async_writer_append(echo->files, &echo->duplicates, out, used);
    echo->mid_line = !ends_line;
}

static void show_whole_lines(el_echo *echo)
{
    size_t done = 0;
    for (size_t length; (length = line_length(echo->piece + done, echo->held - done));) {
        show(echo, echo->piece + done, length, true);
        done += length;
    }
    if (done == 0 && echo->held == sizeof echo->piece) {
        show(echo, echo->piece, echo->held, false);
        done = echo->held;
    }
    echo->held -= done;
    memmove(echo->piece, echo->piece + done, echo->held);
}

void el_echo_add(el_echo *echo, const char *bytes, size_t count)
{
    while (count > 0) {
        size_t taken = EL_MIN(count, sizeof echo->piece - echo->held);
        memcpy(echo->piece + echo->held, bytes, taken);
        echo->held += taken;
        bytes += taken;
        count -= taken;
        show_whole_lines(echo);
    }
}

void el_echo_finish(el_echo *echo)
{
    if (echo->held > 0 || echo->mid_line) show(echo, echo->piece, echo->held, true);
    echo->held = 0;
}
