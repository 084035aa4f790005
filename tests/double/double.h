/* What the parts of the CUDA double share. README.md lists its rules and its variables. */
#ifndef EL_TESTS_DOUBLE_H
#define EL_TESTS_DOUBLE_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>

/* Prints "CUDA double: rule RULE: ..." and ends the process with this code. */
enum { DOUBLE_EXIT_VIOLATION = 86 };
_Noreturn void double_violation(const char *rule, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* What CUDA_DOUBLE_FAULTS asks of one call, beyond what double_enter does by itself. */
typedef enum {
    DOUBLE_NO_FAULT,
    DOUBLE_FAULT_ERROR, /* fail once, in the way that is usual for this call */
    DOUBLE_FAULT_HANG,  /* never finish, and report nothing */
    DOUBLE_FAULT_DIE,   /* SIGKILL, once the work that this call starts is half done */
} double_fault;

/* Every entry point calls this first and double_leave last. It takes the one lock of the double,
 * which is recursive, traces the call, and applies the faults `sticky` and `kill`. `stream` is for
 * the trace, and may be NULL. */
double_fault double_enter(const char *call, cudaStream_t stream);
void double_leave(void);
/* Gives up the lock for about this long. */
void double_pause(unsigned microseconds);

/* Adds this to the trace line of this thread's next call. */
void double_trace_detail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* The whole number in an environment variable. */
size_t double_setting(const char *variable, size_t otherwise);

/* The rest needs the lock. */

/* cudaSuccess until a sticky error has happened. */
cudaError_t double_sticky_error(void);
/* The index, among all of the machine's, of the GPU that this thread has set. */
int double_current_gpu(const char *call);

/* The readable memory behind a range of device memory. A range that does not lie within one live
 * allocation is a violation. Call it when work is queued, and again when it runs. */
void *double_resolve(const char *call, const void *device_pointer, size_t bytes);

typedef struct {
    const char *call;
    /* Returns false if it cannot finish yet, and is then run again later. It must not block. */
    bool (*run)(void *data);
    const void *data; /* copied when queued */
    size_t data_bytes;
    bool waits_for_peers;
} double_work;

/* Work runs only when the host waits for it, or after it has polled a few times. */
void double_check_stream(const char *call, cudaStream_t stream);
void double_enqueue(cudaStream_t stream, const double_work *work);
/* Runs as much of the stream's work as can run now, and says whether none is left. */
bool double_advance(cudaStream_t stream);
/* Counts collectives from their call until they end or are aborted. While there is one, a call
 * that may block is a violation, unless another thread is there to poll it. */
void double_count_collective(int change);
/* This thread now polls the collectives, until another does or it ends. Beginning one does too. */
void double_note_poll(void);

#endif
