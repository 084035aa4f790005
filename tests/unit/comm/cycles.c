/* Two processes build and abort one communicator after another, and must not grow. */
#include <dirent.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "suite.h"

/* The warm-up gives each rank each role. Threads that nobody joins have SETTLE_MS to end. */
enum { WORLD = 2, WARM_UP_CYCLES = 4, SETTLE_MS = 2000, LEAK_BYTES = 2 << 20 };

static const struct {
    const char *name;
    int64_t allowance; /* for all cycles together */
} resources[RESOURCE_COUNT] = {[THREADS] = {"threads", 1},
                               [DESCRIPTORS] = {"descriptors", 1},
                               [RESIDENT_KIB] = {"resident KiB", 16 << 10},
                               [DEVICE_KIB] = {"device KiB", 8 << 10}};

typedef struct {
    test_crew *crew;
    cycles_plan plan;
    size_t done;
    double *build_seconds, *abort_seconds; /* by cycle, of the slower rank */
    int64_t before[WORLD][RESOURCE_COUNT];
} cycles;

static int64_t count_entries(const char *path)
{
    DIR *folder = opendir(path);
    EL_ASSERT(folder);
    int64_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    EL_ASSERT(closedir(folder) == 0);
    return count;
}

#ifdef __SANITIZE_ADDRESS__
void __sanitizer_purge_allocator(void);
#endif

/* Not counting what the allocator holds on to after it was freed. */
static int64_t resident_kib(void)
{
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_purge_allocator();
#else
    (void)malloc_trim(0);
#endif
    char line[256];
    FILE *file = fopen("/proc/self/statm", "re");
    EL_ASSERT(file && fgets(line, sizeof line, file) && fclose(file) == 0);
    const char *second = strchr(line, ' ');
    EL_ASSERT(second);
    return strtoll(second, NULL, 10) * sysconf(_SC_PAGESIZE) / 1024;
}

static el_status job_measure(test_rank *rank, el_error *err)
{
    (void)err;
    int64_t *usage = rank->report->usage;
    /* Only what is free can be known, so this figure is negative, and counts other processes. */
    usage[DEVICE_KIB] = rank->on_gpu ? -(int64_t)(test_gpu_free_bytes() / 1024) : 0;
    usage[THREADS] = count_entries("/proc/self/task");
    usage[DESCRIPTORS] = count_entries("/proc/self/fd");
    usage[RESIDENT_KIB] = resident_kib();
    return EL_OK;
}

static void *idle(void *unused)
{
    (void)pause();
    return unused;
}

static el_status job_leak(test_rank *rank, el_error *err)
{
    pthread_t thread;
    EL_ASSERT(pthread_create(&thread, NULL, idle, NULL) == 0 && pthread_detach(thread) == 0);
    EL_ASSERT(eventfd(0, EFD_CLOEXEC) >= 0);
    void *pages =
        mmap(NULL, LEAK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EL_ASSERT(pages != MAP_FAILED);
    memset(pages, 1, LEAK_BYTES);
    if (!rank->on_gpu) return EL_OK;
    rank->device->release(rank->device, rank->ballast);
    rank->ballast = NULL;
    rank->ballast_bytes += LEAK_BYTES;
    return rank->device->allocate(rank->device, rank->ballast_bytes, &rank->ballast, err);
}

/* In every other cycle one rank, each in turn, starts a sum that the other never joins. */
static test_group run_cycle(test_crew *crew, size_t number)
{
    test_group group = group_open(crew, WORLD);
    group_prepare(&group, (call){REDUCE_SCATTER, 50001, 0, 8});
    if (number % 2) {
        group_run(&group, group.all, job_call);
    } else {
        rank_set alone = ONLY(number / 2 % WORLD);
        group_block(&group, alone, job_call);
        group_abort(&group, alone);
        assert_int_equal(group_expect_losses(&group, alone, "the group changed"), 1);
    }
    group_close(&group);
    return group;
}

static int64_t growth(const cycles *c, const test_group *group, size_t rank, resource r)
{
    return group_report(group, rank)->usage[r] - c->before[rank][r];
}

static size_t count_excesses(const cycles *c, const test_group *group)
{
    size_t excesses = 0;
    for (size_t rank = 0; rank < WORLD; rank++)
        for (resource r = 0; r < RESOURCE_COUNT; r++)
            excesses += growth(c, group, rank, r) > resources[r].allowance;
    return excesses;
}

static void print_growth(const cycles *c, const test_group *group)
{
    for (size_t rank = 0; rank < WORLD; rank++) {
        for (resource r = 0; r < RESOURCE_COUNT; r++) {
            int64_t before = c->before[rank][r];
            int64_t change = growth(c, group, rank, r);
            if (r == DEVICE_KIB && c->crew->kind == TCP) continue;
            print_message("rank %zu: %s %s %" PRId64 ", allowed %" PRId64 " (%" PRId64
                          " %s, then %" PRId64 ")\n",
                          rank, resources[r].name,
                          change > resources[r].allowance ? "grew too much, by" : "changed by",
                          change, resources[r].allowance, imaxabs(before),
                          r == DEVICE_KIB ? "free" : "in use", imaxabs(before + change));
        }
    }
}

static int compare_seconds(const void *a, const void *b)
{
    double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

static void print_times(const char *what, double *seconds, size_t count)
{
    if (count == 0) return;
    qsort(seconds, count, sizeof *seconds, compare_seconds);
    print_message("time to %s: median %.3f ms, worst %.3f ms\n", what, seconds[count / 2] * 1000,
                  seconds[count - 1] * 1000);
}

static void cycles_of_build_and_abort_leave_nothing_behind(void **state)
{
    cycles *c = *state;
    double deadline = el_now_seconds() + c->plan.seconds;
    test_group group = run_cycle(c->crew, 0);
    for (size_t i = 1; i < WARM_UP_CYCLES && el_now_seconds() < deadline; i++)
        group = run_cycle(c->crew, i);
    group_run(&group, group.all, job_measure);
    for (size_t rank = 0; rank < WORLD; rank++)
        memcpy(c->before[rank], group_report(&group, rank)->usage, sizeof c->before[rank]);

    for (; c->done < (size_t)c->plan.count && el_now_seconds() < deadline; c->done++) {
        group = run_cycle(c->crew, c->done);
        const rank_report *first = group_report(&group, 0);
        const rank_report *second = group_report(&group, 1);
        c->build_seconds[c->done] = EL_MAX(first->build_seconds, second->build_seconds);
        c->abort_seconds[c->done] = EL_MAX(first->abort_seconds, second->abort_seconds);
        if (c->plan.leak) group_run(&group, group.all, job_leak);
    }

    uint64_t settled_ms = el_now_ms() + SETTLE_MS;
    do
        group_run(&group, group.all, job_measure);
    while (count_excesses(c, &group) > 0 && el_now_ms() < settled_ms);
    print_message("%zu cycles after the warm-up\n", c->done);
    print_growth(c, &group);
    print_times("build", c->build_seconds, c->done);
    print_times("abort", c->abort_seconds, c->done);
    assert_int_equal(count_excesses(c, &group), 0);
}

int run_cycles(test_crew *crew, cycles_plan plan)
{
    cycles c = {.crew = crew,
                .plan = plan,
                .build_seconds = calloc((size_t)plan.count, sizeof *c.build_seconds),
                .abort_seconds = calloc((size_t)plan.count, sizeof *c.abort_seconds)};
    EL_ASSERT(c.build_seconds && c.abort_seconds);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(cycles_of_build_and_abort_leave_nothing_behind, &c)};
    int failures = cmocka_run_group_tests_name("cycles", tests, NULL, NULL);
    free(c.build_seconds);
    free(c.abort_seconds);
    (void)crew_tidy(&(void *){crew});
    if (!crew_dismiss(crew) || failures) return EXIT_FAILURE;
    if (c.done == (size_t)plan.count) return EXIT_SUCCESS;
    print_message("incomplete: %zu of %" PRId64 " cycles ran in %g s\n", c.done, plan.count,
                  plan.seconds);
    return EXIT_INCOMPLETE;
}
