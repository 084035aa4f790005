#include "agent/supervise/echo.h"

#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"

/* A pipe that polls as writable takes PIPE_BUF bytes without blocking, prefix and all. */
enum { PIECE_BYTES = PIPE_BUF - sizeof((el_echo *)0)->prefix - 1 };

/* The filters have commas between them, and two commas stand for one. */
static bool matches(const char *filters, const char *line, size_t length)
{
    while (*filters) {
        char filter[PIECE_BYTES];
        size_t used = 0;
        for (; *filters && (*filters != ',' || *++filters == ','); filters++)
            if (used < sizeof filter) filter[used++] = *filters;
        if (used > 0 && memmem(line, length, filter, used)) return true;
    }
    return false;
}

static bool is_writable(int fd, uint64_t deadline_ms)
{
    uint64_t now_ms = el_now_ms();
    struct pollfd console = {.fd = fd, .events = POLLOUT};
    return poll(&console, 1, (int)EL_MIN(deadline_ms - EL_MIN(now_ms, deadline_ms), 1000)) > 0;
}

/* A progress bar ends its lines with a carriage return. Returns 0 if no line ends here. */
static size_t line_length(const char *text, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        if (text[i] == '\n' || (text[i] == '\r' && i + 1 < bytes && text[i + 1] != '\n'))
            return i + 1;
    return 0;
}

/* A console that fails loses the line, which stays in the log file. */
static void show(el_echo *echo, const char *text, size_t length, bool ends_line)
{
    char out[PIPE_BUF];
    size_t used = echo->mid_line ? 0 : strlen(echo->prefix);
    memcpy(out, echo->prefix, used);
    memcpy(out + used, text, length);
    used += length;
    if (ends_line && out[used - 1] != '\n' && out[used - 1] != '\r') out[used++] = '\n';
    (void)el_write_all(echo->console, out, used);
    if (echo->filters && matches(echo->filters, text, length))
        (void)el_write_all(echo->duplicates, out, used);
    echo->mid_line = !ends_line;
    echo->offset += (off_t)length;
}

typedef enum { SHOWN, CAUGHT_UP, BLOCKED } outcome;

static outcome show_piece(el_echo *echo, uint64_t deadline_ms)
{
    char piece[PIECE_BYTES];
    ssize_t got = pread(echo->file, piece, sizeof piece, echo->offset);
    size_t bytes = got > 0 ? (size_t)got : 0;
    size_t done = 0;
    while (done < bytes) {
        size_t length = line_length(piece + done, bytes - done);
        bool is_long = bytes == sizeof piece;
        if (length == 0 && (done > 0 || !(is_long || echo->complete))) break;
        if (!is_writable(echo->console, deadline_ms)) return BLOCKED;
        show(echo, piece + done, length > 0 ? length : bytes, length > 0 || !is_long);
        done += length > 0 ? length : bytes;
    }
    return done > 0 ? SHOWN : CAUGHT_UP;
}

void el_echo_service(el_echo *echo, uint64_t until_ms)
{
    while (echo->open && show_piece(echo, 0) == SHOWN && el_now_ms() < until_ms) {
    }
}

bool el_echo_close(el_echo *echo, uint64_t deadline_ms)
{
    if (!echo->open) return true;
    echo->complete = true;
    outcome last;
    do
        last = show_piece(echo, deadline_ms);
    while (last != CAUGHT_UP && el_now_ms() < deadline_ms);
    if (last == SHOWN) last = show_piece(echo, 0);
    el_close(&echo->file);
    el_close(&echo->duplicates);
    echo->open = false;
    return last == CAUGHT_UP;
}
