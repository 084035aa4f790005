#include "ranks.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../double.h"
#include "common/base/clock.h"
#include "common/base/text.h"

enum { DEADLINE_SECONDS = 60, STUCK_POLLS = 200 };

typedef struct {
    ncclUniqueId id;
    atomic_uint marks;
    atomic_int arrivals;
} shared_page;

static shared_page *shared;
static void *buffers[32];
static size_t buffer_count;

void end_rank(const member *self)
{
    /* This only drains the stream: a scenario may have ended in a sticky error. */
    if (self->stream) (void)cudaStreamSynchronize(self->stream);
    while (buffer_count > 0)
        (void)cudaFree(buffers[--buffer_count]);
    if (self->stream) (void)cudaStreamDestroy(self->stream);
    exit(0);
}

static _Noreturn void become_rank(member self, scenario *play, int output)
{
    /* cmocka's handlers would go on to the next test in this process. */
    const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};
    for (size_t i = 0; i < EL_COUNT(crashes); i++)
        expect(signal(crashes[i], SIG_DFL) != SIG_ERR);
    expect(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    expect(dup2(output, STDERR_FILENO) >= 0);
    alarm(DEADLINE_SECONDS);
    set_variable("CUDA_DOUBLE_GPUS", "8");
    const char *inherited[] = {"CUDA_VISIBLE_DEVICES", "NCCL_HOSTID", "NCCL_COMM_ID",
                               "NCCL_COMM_BLOCKING"};
    for (size_t i = 0; i < EL_COUNT(inherited); i++)
        expect(unsetenv(inherited[i]) == 0);
    play(&self);
    end_rank(&self);
}

outcome run_ranks(int ranks, scenario *play)
{
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(shared, MAP_FAILED);
    int output[2];
    assert_int_equal(pipe(output), 0);
    assert_int_equal(fflush(NULL), 0);
    pid_t children[MOST_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        children[rank] = fork();
        assert_true(children[rank] >= 0);
        if (children[rank] == 0)
            become_rank((member){.rank = rank, .ranks = ranks}, play, output[1]);
    }
    close(output[1]);

    outcome ended = {0};
    size_t filled = 0;
    ssize_t got;
    while ((got = read(output[0], ended.output + filled, sizeof ended.output - 1 - filled)) > 0)
        filled += (size_t)got;
    close(output[0]);
    for (int rank = 0; rank < ranks; rank++) {
        int status;
        assert_int_equal(waitpid(children[rank], &status, 0), children[rank]);
        ended.codes[rank] = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
    }
    assert_int_equal(munmap(shared, sizeof *shared), 0);
    return ended;
}

outcome assert_passes(int ranks, scenario *play)
{
    outcome ended = run_ranks(ranks, play);
    for (int rank = 0; rank < ranks; rank++)
        if (ended.codes[rank] != 0)
            fail_msg("rank %d of %d ended with %d:\n%s", rank, ranks, ended.codes[rank],
                     ended.output);
    return ended;
}

void assert_breaks(int ranks, scenario *play, const char *rule)
{
    outcome ended = run_ranks(ranks, play);
    char line[128];
    el_format(line, sizeof line, "CUDA double: rule %s:", rule);
    assert_contains(ended.output, line);
    assert_int_equal(ended.codes[0], DOUBLE_EXIT_VIOLATION);
}

void nap(void)
{
    el_sleep_seconds(0.0002);
}

void set_variable(const char *name, const char *value)
{
    expect(setenv(name, value, 1) == 0);
}

void set_mark(int mark)
{
    shared->marks |= 1U << mark;
}

bool is_marked(int mark)
{
    return shared->marks >> mark & 1;
}

void meet(const member *self)
{
    int round = shared->arrivals++ / self->ranks;
    wait_until(shared->arrivals >= (round + 1) * self->ranks);
}

void share_id(member *self)
{
    if (self->rank == 0) expect(ncclGetUniqueId(&shared->id) == ncclSuccess);
    meet(self);
    self->id = shared->id;
    meet(self);
}

void prepare(member *self)
{
    expect(cudaSetDevice(self->rank) == cudaSuccess);
    expect(cudaStreamCreateWithFlags(&self->stream, cudaStreamNonBlocking) == cudaSuccess);
    share_id(self);
}

ncclResult_t start_init(member *self)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    return ncclCommInitRankConfig(&self->comm, self->ranks, self->id, self->rank, &config);
}

void join(member *self)
{
    prepare(self);
    expect(start_init(self) == ncclInProgress);
    expect(settle(self) == ncclSuccess);
}

void leave(member *self)
{
    expect(ncclCommAbort(self->comm) == ncclSuccess);
}

ncclResult_t state_of(const member *self)
{
    ncclResult_t state;
    expect(ncclCommGetAsyncError(self->comm, &state) == ncclSuccess);
    return state;
}

ncclResult_t settle(const member *self)
{
    ncclResult_t state;
    wait_until((state = state_of(self)) != ncclInProgress);
    return state;
}

void launch(const member *self, ncclResult_t started)
{
    expect(started == ncclInProgress);
    expect(settle(self) == ncclSuccess);
}

ncclResult_t complete(const member *self)
{
    for (;; nap()) {
        cudaError_t progress = cudaStreamQuery(self->stream);
        expect(progress == cudaSuccess || progress == cudaErrorNotReady);
        ncclResult_t state = state_of(self);
        if (progress == cudaSuccess || state != ncclSuccess) return state;
    }
}

void expect_stuck(const member *self, ncclResult_t state)
{
    for (int poll = 0; poll < STUCK_POLLS; poll++, nap()) {
        expect(state_of(self) == state);
        if (state != ncclInProgress) expect(cudaStreamQuery(self->stream) == cudaErrorNotReady);
    }
}

static void copy(const member *self, void *to, const void *from, size_t count,
                 enum cudaMemcpyKind kind)
{
    expect(cudaMemcpyAsync(to, from, count * sizeof(int64_t), kind, self->stream) == cudaSuccess);
    expect(cudaStreamSynchronize(self->stream) == cudaSuccess);
}

int64_t *device_series(const member *self, size_t count, int64_t first)
{
    int64_t *values = malloc(count * sizeof *values);
    void *device = NULL;
    expect(values && cudaMalloc(&device, count * sizeof *values) == cudaSuccess);
    expect(buffer_count < EL_COUNT(buffers));
    buffers[buffer_count++] = device;
    for (size_t i = 0; i < count; i++)
        values[i] = first + (int64_t)i;
    copy(self, device, values, count, cudaMemcpyHostToDevice);
    free(values);
    return device;
}

bool holds_series(const member *self, const int64_t *device, size_t count, int64_t first,
                  int64_t step)
{
    int64_t *values = calloc(count, sizeof *values);
    expect(values);
    copy(self, values, device, count, cudaMemcpyDeviceToHost);
    bool same = true;
    for (size_t i = 0; i < count; i++)
        same = same && values[i] == first + (int64_t)i * step;
    free(values);
    return same;
}
