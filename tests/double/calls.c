/* What happens around every call: the lock, the trace, faults and violations. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "parts.h"

typedef enum { STICKY, KILL, ERROR, HANG, DIE, ACTION_COUNT } action;

typedef struct {
    char text[128], call[96];
    size_t first, calls;
    bool onwards, claimed;
    action action;
} fault;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local unsigned lock_depth;
static _Thread_local cudaError_t last_error;
static bool started, forked;
static cudaError_t sticky_error;
static fault faults[32];
static size_t fault_count;
static int trace_fd = -1;
static _Thread_local char trace_detail[64];

void double_violation(const char *rule, const char *format, ...)
{
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "CUDA double: rule %s: %s\n", rule, text);
    _exit(DOUBLE_EXIT_VIOLATION);
}

static void *or_abort(void *memory)
{
    if (memory) return memory;
    perror("CUDA double");
    abort();
}

void *double_allocate(size_t count, size_t item_bytes)
{
    return or_abort(calloc(count ? count : 1, item_bytes));
}

void *double_grow(void *items, size_t count, size_t item_bytes)
{
    return or_abort(reallocarray(items, count, item_bytes));
}

static bool read_number(const char *text, size_t *number, char **end)
{
    errno = 0;
    *number = strtoull(text, end, 10);
    return *text >= '0' && *text <= '9' && errno == 0;
}

size_t double_setting(const char *variable, size_t otherwise)
{
    const char *text = getenv(variable);
    if (!text || !*text) return otherwise;
    size_t number;
    char *end;
    if (!read_number(text, &number, &end) || *end)
        double_violation("variables", "%s is \"%s\", not a whole number", variable, text);
    return number;
}

static bool parse_fault(fault *f, const char *text, size_t length)
{
    static const char *const names[ACTION_COUNT] = {"sticky", "kill", "error", "hang", "die"};
    if (length >= sizeof f->text) return false;
    memcpy(f->text, text, length);
    size_t call_length = strcspn(f->text, "@");
    if (call_length == 0 || call_length == length || call_length >= sizeof f->call) return false;
    memcpy(f->call, text, call_length);

    char *rest;
    if (!read_number(f->text + call_length + 1, &f->first, &rest) || f->first == 0) return false;
    f->onwards = *rest == '+';
    rest += f->onwards;
    if (*rest != '=') return false;
    for (f->action = STICKY; f->action < ACTION_COUNT; f->action++)
        if (strcmp(rest + 1, names[f->action]) == 0) return true;
    return false;
}

static void read_faults(void)
{
    const char *text = getenv("CUDA_DOUBLE_FAULTS");
    while (text && *text) {
        size_t length = strcspn(text, ",");
        if (fault_count == sizeof faults / sizeof *faults ||
            !parse_fault(&faults[fault_count++], text, length))
            double_violation("variables", "CUDA_DOUBLE_FAULTS: cannot take \"%s\"", text);
        text += length + (text[length] == ',');
    }
}

/* Opens PREFIX.NUMBER; -1 only if it exists and must not. */
static int create_numbered(const char *prefix, size_t number, int flags)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s.%zu", prefix, number);
    if (length < 0 || (size_t)length >= sizeof path)
        double_violation("variables", "%s is too long a path", prefix);
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0644);
    if (fd < 0 && errno != EEXIST) double_violation("variables", "%s: %s", path, strerror(errno));
    return fd;
}

static void note_fork(void)
{
    forked = true;
}

static void start(void)
{
    started = true;
    if (pthread_atfork(NULL, NULL, note_fork) != 0) abort();
    read_faults();
    const char *prefix = getenv("CUDA_DOUBLE_TRACE");
    if (prefix && *prefix) trace_fd = create_numbered(prefix, (size_t)getpid(), O_APPEND);
}

void double_lock(void)
{
    if (forked) double_violation("fork", "the parent of this process had already used CUDA");
    if (lock_depth++ == 0 && pthread_mutex_lock(&mutex) != 0) abort();
    if (!started) start();
}

void double_leave(void)
{
    if (--lock_depth == 0 && pthread_mutex_unlock(&mutex) != 0) abort();
}

void double_pause(unsigned microseconds)
{
    if (lock_depth > 0 && pthread_mutex_unlock(&mutex) != 0) abort();
    (void)usleep(microseconds); /* a signal only shortens it */
    if (lock_depth > 0 && pthread_mutex_lock(&mutex) != 0) abort();
}

void double_trace_detail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(trace_detail, sizeof trace_detail, format, arguments);
    va_end(arguments);
}

void double_trace(const char *call, cudaStream_t stream)
{
    if (trace_fd >= 0 && dprintf(trace_fd, "%s %zu%s%s\n", call, double_stream_number(stream),
                                 *trace_detail ? " " : "", trace_detail) < 0)
        double_violation("variables", "writing the trace: %s", strerror(errno));
    *trace_detail = '\0';
}

static bool claim(fault *f)
{
    const char *prefix = getenv("CUDA_DOUBLE_ONCE");
    if (f->claimed || !prefix || !*prefix) return true;
    int fd = create_numbered(prefix, (size_t)(f - faults), O_EXCL);
    if (fd < 0) return false;
    (void)close(fd);
    f->claimed = true;
    return true;
}

static bool fires(fault *f, const char *call)
{
    if (strcmp(f->call, "*") != 0 && strcmp(f->call, call) != 0) return false;
    f->calls++;
    return (f->onwards ? f->calls >= f->first : f->calls == f->first) && claim(f);
}

static _Noreturn void die(void)
{
    (void)raise(SIGKILL);
    abort();
}

double_fault double_enter(const char *call, cudaStream_t stream)
{
    double_lock();
    double_trace(call, stream);
    double_uses_forget();
    double_fault asked = DOUBLE_NO_FAULT;
    for (fault *f = faults; f < faults + fault_count; f++) {
        if (!fires(f, call)) continue;
        (void)fprintf(stderr, "CUDA double: fault %s\n", f->text);
        if (f->action == KILL) die();
        if (f->action == STICKY) sticky_error = cudaErrorIllegalAddress;
        if (f->action == ERROR) asked = DOUBLE_FAULT_ERROR;
        if (f->action == HANG) asked = DOUBLE_FAULT_HANG;
        if (f->action == DIE) asked = DOUBLE_FAULT_DIE;
    }
    return asked;
}

cudaError_t double_sticky_error(void)
{
    return sticky_error;
}

static cudaError_t status_after(double_fault asked)
{
    if (sticky_error != cudaSuccess) return sticky_error;
    return asked == DOUBLE_FAULT_ERROR ? cudaErrorUnknown : cudaSuccess;
}

cudaError_t double_start(const char *call, cudaStream_t stream)
{
    double_fault asked = double_enter(call, stream);
    if (asked == DOUBLE_FAULT_DIE) die();
    if (asked == DOUBLE_FAULT_HANG)
        for (;;)
            double_pause(100000);
    return status_after(asked);
}

static bool run_fault(void *asked)
{
    if (*(double_fault *)asked == DOUBLE_FAULT_DIE) die();
    return false;
}

cudaError_t double_start_work(const char *call, cudaStream_t stream)
{
    double_fault asked = double_enter(call, stream);
    double_check_stream(call, stream);
    if (asked == DOUBLE_FAULT_HANG || asked == DOUBLE_FAULT_DIE)
        double_enqueue_computing(stream,
                                 &(double_work){call, run_fault, &asked, sizeof asked, false}, 0);
    return status_after(asked);
}

cudaError_t double_finish(cudaError_t status)
{
    if (status != cudaSuccess && status != cudaErrorNotReady) last_error = status;
    double_leave();
    return status;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t status = double_start(__func__, NULL);
    if (status == cudaSuccess) status = last_error;
    last_error = cudaSuccess;
    double_leave();
    return status;
}
