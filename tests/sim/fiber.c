/* Time jumps from one event to the next, and a fiber runs until it blocks. */
#include <sanitizer/asan_interface.h>
#include <setjmp.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "sim.h"

enum { STACK_BYTES = 512 << 10, GUARD_BYTES = 64 << 10, STACK_LIMIT = 1024 };

struct sim_fiber {
    sim_process *process;
    void *(*run)(void *);
    void *argument;
    void *stack; /* NULL before it first runs */
    jmp_buf place;
    uint64_t timer_us; /* of the earliest event that will wake it */
    sim_fiber *next;   /* in the queue */
    bool queued, ended;
};

typedef struct {
    uint64_t at_us, order;
    sim_handler *handler;
    void *subject;
    uint64_t detail;
} event;

static struct {
    event *heap;
    size_t count, capacity;
    uint64_t order;
    sim_fiber *first, *last, *running;
    jmp_buf place;
    const void *bottom; /* of the thread's own stack */
    size_t bytes;
    void *spare_stacks[STACK_LIMIT];
    size_t spare_count;
} loop;

#ifdef __SANITIZE_ADDRESS__
#define LEAVE_STACK(...) __sanitizer_start_switch_fiber(__VA_ARGS__)
#define ENTER_STACK(...) __sanitizer_finish_switch_fiber(__VA_ARGS__)
#else
#define LEAVE_STACK(saved, ...) (void)(saved)
#define ENTER_STACK(saved, ...) (void)(saved)
#endif

static bool is_before(const event *a, const event *b)
{
    return a->at_us != b->at_us ? a->at_us < b->at_us : a->order < b->order;
}

void sim_after(uint64_t delay_us, sim_handler *handler, void *subject, uint64_t detail)
{
    if (loop.count == loop.capacity) {
        loop.capacity = 2 * loop.capacity + 64;
        event *grown = realloc(loop.heap, loop.capacity * sizeof *grown);
        EL_ASSERT(grown);
        loop.heap = grown;
    }
    event added = {sim.now_us + delay_us, loop.order++, handler, subject, detail};
    size_t at = loop.count++;
    for (; at > 0 && is_before(&added, &loop.heap[(at - 1) / 2]); at = (at - 1) / 2)
        loop.heap[at] = loop.heap[(at - 1) / 2];
    loop.heap[at] = added;
}

static event take_event(void)
{
    event first = loop.heap[0];
    event moved = loop.heap[--loop.count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < loop.count; at = child) {
        child += child + 1 < loop.count && is_before(&loop.heap[child + 1], &loop.heap[child]);
        if (!is_before(&loop.heap[child], &moved)) break;
        loop.heap[at] = loop.heap[child];
    }
    loop.heap[at] = moved;
    return first;
}

static void ring(void *subject, uint64_t at_us)
{
    sim_fiber *fiber = subject;
    if (fiber->timer_us != at_us) return;
    fiber->timer_us = NEVER;
    sim_fiber_wake(fiber);
}

/* Most waits end early, so a timer that is already set serves for any later deadline. */
static void set_timer(sim_fiber *fiber, uint64_t at_us)
{
    if (at_us >= fiber->timer_us) return;
    fiber->timer_us = at_us;
    sim_after(at_us - sim.now_us, ring, fiber, at_us);
}

void sim_block(uint64_t deadline_us)
{
    void *saved = NULL;
    set_timer(loop.running, deadline_us);
    if (_setjmp(loop.running->place) == 0) {
        LEAVE_STACK(loop.running->ended ? NULL : &saved, loop.bottom, loop.bytes);
        _longjmp(loop.place, 1);
    }
    ENTER_STACK(saved, NULL, NULL);
}

void sim_sleep(uint64_t duration_us)
{
    for (uint64_t until_us = sim.now_us + duration_us; sim.now_us < until_us;)
        sim_block(until_us);
}

static void enter(void)
{
    ENTER_STACK(NULL, &loop.bottom, &loop.bytes);
    sim_fiber *fiber = loop.running;
    fiber->run(fiber->argument);
    sim_fiber_end(fiber);
    sim_fiber_wake(fiber->process->main); /* it may be waiting to join */
    sim_block(NEVER);
}

static void *take_stack(void)
{
    if (loop.spare_count > 0) {
        void *stack = loop.spare_stacks[--loop.spare_count];
        ASAN_UNPOISON_MEMORY_REGION(stack, STACK_BYTES);
        return stack;
    }
    char *memory = mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EL_ASSERT(memory != MAP_FAILED && mprotect(memory, GUARD_BYTES, PROT_NONE) == 0);
    return memory + GUARD_BYTES;
}

/* A context serves only to get onto a new stack, as each switch of one is a system call. */
static void launch(sim_fiber *fiber, void **saved)
{
    static ucontext_t context; /* this frame never returns, so it must leave no guard zones */
    EL_ASSERT(getcontext(&context) == 0);
    fiber->stack = take_stack();
    context.uc_stack = (stack_t){.ss_sp = fiber->stack, .ss_size = STACK_BYTES};
    context.uc_link = NULL;
    makecontext(&context, enter, 0);
    LEAVE_STACK(saved, fiber->stack, STACK_BYTES);
    EL_ASSERT(setcontext(&context) == 0);
}

static void resume(sim_fiber *fiber)
{
    void *saved = NULL;
    loop.running = fiber;
    sim.self = fiber->process;
    if (_setjmp(loop.place) == 0) {
        if (!fiber->stack) launch(fiber, &saved);
        LEAVE_STACK(&saved, fiber->stack, STACK_BYTES);
        _longjmp(fiber->place, 1);
    }
    ENTER_STACK(saved, NULL, NULL);
    loop.running = NULL;
    sim.self = NULL;
}

bool sim_advance(void)
{
    if (loop.count == 0) return false;
    event next = take_event();
    sim.now_us = next.at_us;
    next.handler(next.subject, next.detail);
    while (loop.first && !sim.over) {
        sim_fiber *fiber = loop.first;
        loop.first = fiber->next;
        fiber->queued = false;
        if (fiber->ended) continue;
        if (sim.now_us < fiber->process->paused_until_us)
            set_timer(fiber, fiber->process->paused_until_us);
        else
            resume(fiber);
    }
    return true;
}

sim_fiber *sim_fiber_start(sim_process *process, void *(*run)(void *), void *argument)
{
    sim_fiber *fiber = sim_allocate(sizeof *fiber);
    *fiber = (sim_fiber){.process = process, .run = run, .argument = argument, .timer_us = NEVER};
    sim_fiber_wake(fiber);
    return fiber;
}

sim_fiber *sim_fiber_self(void)
{
    return loop.running;
}

void sim_fiber_wake(sim_fiber *fiber)
{
    if (!fiber || fiber->queued || fiber->ended) return;
    fiber->queued = true;
    fiber->next = NULL;
    *(loop.first ? &loop.last->next : &loop.first) = fiber;
    loop.last = fiber;
}

void sim_fiber_end(sim_fiber *fiber)
{
    if (!fiber || fiber->ended) return;
    fiber->ended = true;
    EL_ASSERT(loop.spare_count < STACK_LIMIT);
    if (fiber->stack) loop.spare_stacks[loop.spare_count++] = fiber->stack;
}

void sim_fibers_end(const sim_process *process)
{
    sim_fiber_end(process->main);
    for (size_t i = 0; i < SIM_THREAD_LIMIT; i++)
        sim_fiber_end(process->threads[i]);
}

bool sim_fiber_ended(const sim_fiber *fiber)
{
    return !fiber || fiber->ended;
}

void sim_fibers_reset(void)
{
    for (sim_process *process = sim.processes; process; process = process->next)
        sim_fibers_end(process);
    loop.count = 0;
    loop.first = NULL;
}
