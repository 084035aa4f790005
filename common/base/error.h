/* Errors. The status says what the caller should do; the message says what happened, and to what.
 * Each layer may prefix context, and only the top of a program prints. */
#ifndef EL_COMMON_BASE_ERROR_H
#define EL_COMMON_BASE_ERROR_H

#include <stddef.h>

typedef enum {
    EL_OK,
    EL_INVALID,     /* the user's input is bad; trying again cannot help */
    EL_NOMEM,       /* out of memory */
    EL_IO,          /* the operating system or a library failed */
    EL_DEVICE_LOST, /* the compute device is unusable in this process */
    EL_DIVERGED,    /* a NaN or infinity: the whole job has failed */
    EL_UNSAVED,     /* a checkpoint that must not be skipped could not be written */
    EL_DAMAGED,     /* stored data fails its checks; an older copy may do */
    EL_PEER_LOST,   /* the group is broken; wait for the next generation */
} el_status;

enum { EL_MESSAGE_BYTES = 2048 };

typedef struct {
    el_status status;
    char message[EL_MESSAGE_BYTES];
} el_error;

#define EL_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define EL_COUNT(array) (sizeof(array) / sizeof *(array))
#define EL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define EL_MAX(a, b) ((a) > (b) ? (a) : (b))

void el_error_set(el_error *err, el_status status, const char *format, ...) EL_PRINTF(3);
/* As el_error_set, followed by ": " and the text of errno, which it keeps. */
void el_error_set_errno(el_error *err, el_status status, const char *format, ...) EL_PRINTF(3);
/* Puts "CONTEXT: " before the message. */
void el_error_prefix(el_error *err, const char *format, ...) EL_PRINTF(2);

/* These yield their status, for `return el_fail(...)`. They are macros so that static analysis
 * sees which one. */
#define el_fail(err, status, ...) (el_error_set(err, status, __VA_ARGS__), (el_status)(status))
#define el_fail_errno(err, status, ...)                                                            \
    (el_error_set_errno(err, status, __VA_ARGS__), (el_status)(status))
#define el_fail_nomem(err, doing) el_fail(err, EL_NOMEM, "out of memory while %s", doing)

/* Returns on failure, so use it only while nothing is held. */
#define EL_TRY(call)                                                                               \
    do {                                                                                           \
        el_status tried_ = (call);                                                                 \
        if (tried_ != EL_OK) return tried_;                                                        \
    } while (0)

/* For our own bugs only, never for input. Stays on in release builds. */
#define EL_ASSERT(condition) ((condition) ? (void)0 : el_panic(__FILE__, __LINE__, #condition))
_Noreturn void el_panic(const char *file, int line, const char *condition);

/* The exit codes that every program shares. */
enum {
    EL_EXIT_FINISHED = 0,
    EL_EXIT_GAVE_UP = 1,
    EL_EXIT_BAD_INPUT = 2,
    EL_EXIT_JOB_FAILED = 3,
    EL_EXIT_LEFT = 75,
};

int el_exit_code(el_status status);

#endif
