#include "common/base/log.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/console.h"
#include "common/base/text.h"

static __attribute__((format(printf, 2, 0))) void emit(const char *label, const char *format,
                                                       va_list args)
{
    char text[EL_MESSAGE_BYTES + 512];
    el_vformat(text, sizeof text, format, args);
    el_make_printable(text);

    /* On a terminal, first wipe the progress line. */
    char line[2 * sizeof text];
    el_format(line, sizeof line, "%s%s: %s", isatty(STDERR_FILENO) ? "\r\033[K" : "",
              program_invocation_short_name, label);
    /* Further lines are indented, so that no quoted text can pass for a message of its own. */
    size_t used = strlen(line);
    for (const char *next = text; *next && used + 4 < sizeof line; next++) {
        line[used++] = *next;
        if (*next == '\n') {
            line[used++] = ' ';
            line[used++] = ' ';
        }
    }
    line[used++] = '\n';
    el_console_write_message(line, used);
}

void el_log(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    emit("", format, args);
    va_end(args);
}

void el_warn(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    emit("warning: ", format, args);
    va_end(args);
}

bool el_log_is_terminal(void)
{
    const char *kind = getenv("TERM");
    return isatty(STDERR_FILENO) && !(kind && el_same(kind, "dumb"));
}

int el_report_error(const el_error *err)
{
    el_log("error: %s", err->message);
    return el_exit_code(err->status);
}
