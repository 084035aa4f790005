#include "common/base/error.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"

enum { PANIC_PATIENCE_MS = 1000 };

void el_error_set(el_error *err, el_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    el_vformat(err->message, sizeof err->message, format, args);
    va_end(args);
    err->status = status;
}

void el_error_set_errno(el_error *err, el_status status, const char *format, ...)
{
    int number = errno;
    char scratch[128];
    const char *cause = strerror_r(number, scratch, sizeof scratch);
    va_list args;
    va_start(args, format);
    el_vformat(err->message, sizeof err->message, format, args);
    va_end(args);
    el_append(err->message, sizeof err->message, ": %s", cause);
    err->status = status;
    errno = number;
}

void el_error_prefix(el_error *err, const char *format, ...)
{
    char message[EL_MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    el_vformat(message, sizeof message, format, args);
    va_end(args);
    el_append(message, sizeof message, ": %s", err->message);
    memcpy(err->message, message, sizeof message);
}

void el_panic(const char *file, int line, const char *condition)
{
    /* Neither a full pipe nor one without a reader may keep us from the abort. */
    (void)signal(SIGPIPE, SIG_IGN);
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, PANIC_PATIENCE_MS) != 0)
        (void)fprintf(stderr, "%s:%d: internal error: expected %s\n", file, line, condition);
    abort();
}

int el_exit_code(el_status status)
{
    switch (status) {
    case EL_OK: return EL_EXIT_FINISHED;
    case EL_INVALID:
    case EL_DAMAGED: return EL_EXIT_BAD_INPUT;
    case EL_DIVERGED: return EL_EXIT_JOB_FAILED;
    case EL_NOMEM:
    case EL_IO:
    case EL_DEVICE_LOST:
    case EL_UNSAVED:
    case EL_PEER_LOST: break;
    }
    return EL_EXIT_GAVE_UP;
}
