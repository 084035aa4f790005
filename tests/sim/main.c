/* Runs seeds in batches, each in a process of its own. A simulated process that is killed frees
 * nothing, and a real crash must still name its seed. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/base/text.h"
#include "sim.h"

enum {
    BATCH_SEEDS = 200,
    CROWD_EVERY = 20000, /* seeds */
    CROWD_NODES = 1000,
    SEED_LIMIT_S = 600, /* of real time, against a loop that never blocks */
    SEEDS_FOR_EVERY_FAULT = 500,
};

typedef struct {
    el_range seeds;
    int64_t seed, nodes;
    double seconds, end_seconds;
    bool keep_going;
    const char *fault_name, *script;
    sim_fault focus;
} settings;

static double real_seconds(void)
{
    struct timespec now;
    EL_ASSERT(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static bool has_time(const settings *s)
{
    return s->seconds == 0 || real_seconds() < s->end_seconds;
}

_Noreturn static void run_batch(const settings *s, uint64_t first, sim_totals *totals)
{
    uint64_t last = EL_MIN(first + BATCH_SEEDS - 1, (uint64_t)s->seeds.max);
    for (uint64_t seed = first; seed <= last && (seed == first || has_time(s)); seed++) {
        size_t nodes =
            s->nodes == 0 && !s->script && seed % CROWD_EVERY == 0 ? CROWD_NODES : (size_t)s->nodes;
        totals->seed = seed;
        alarm(SEED_LIMIT_S);
        sim_run(seed, (sim_choices){nodes, s->focus, s->seed >= 0, s->script}, totals);
    }
    _exit(fflush(stdout) != 0);
}

/* Returns how many seeds failed. */
static uint64_t run_seeds(const settings *s, sim_totals *totals)
{
    uint64_t failures = 0;
    for (uint64_t next = (uint64_t)s->seeds.min;
         next <= (uint64_t)s->seeds.max && has_time(s) && (failures == 0 || s->keep_going);
         next = totals->seed + 1) {
        pid_t child = fork();
        if (child == 0) run_batch(s, next, totals);
        int status;
        EL_ASSERT(child > 0 && waitpid(child, &status, 0) == child);
        if (status == 0) continue;
        failures++;
        if (s->script) break;
        (void)printf("seed %" PRIu64 " failed; replay it with: sim --seed %" PRIu64, totals->seed,
                     totals->seed);
        if (s->nodes > 0) (void)printf(" --nodes %" PRId64, s->nodes);
        if (s->fault_name) (void)printf(" --fault '%s'", s->fault_name);
        (void)putchar('\n');
    }
    return failures;
}

/* Returns whether every kind of fault landed, if there were seeds enough to expect that. */
static bool summarise(const sim_totals *t, uint64_t failures, double seconds)
{
    bool complete = true;
    for (sim_fault fault = 0; fault < FAULT_COUNT; fault++) {
        bool missed = t->faults[fault] == 0 && t->seeds - t->crowds >= SEEDS_FOR_EVERY_FAULT;
        (void)printf("%10" PRIu64 "  %s%s\n", t->faults[fault], sim_fault_name(fault),
                     missed ? ": NEVER LANDED" : "");
        complete &= !missed;
    }
    (void)printf("%" PRIu64 " seeds passed and %" PRIu64 " failed in %.1f s; %" PRIu64
                 " were crowds, and %" PRIu64 " ended at a flip in the only copy\n%" PRIu64
                 " commits, %" PRIu64 " generations, %" PRIu64 " checkpoints, %" PRIu64
                 " quarantines, %.1f hours\n",
                 t->seeds, failures, seconds, t->crowds, t->excused, t->commits, t->generations,
                 t->checkpoints, t->quarantines, (double)t->simulated_us / SECOND / 3600);
    return complete;
}

static el_status parse(settings *s, int argc, char **argv, bool *answered, el_error *err)
{
    const el_option options[] = {
        {"seed", "N", "run one seed, and print its trace", .integer = &s->seed, .max = 1e15},
        {"seeds", "FROM:TO", "run these seeds", .range = &s->seeds, .max = 1e15},
        {"seconds", "S", "run as many seeds as fit", .real = &s->seconds, .min = 0.1, .max = 1e7},
        {"nodes", "N", "use this many nodes; above 64, membership alone", .integer = &s->nodes,
         .min = 2, .max = EL_MAX_WORLD},
        {"fault", "NAME", "favour this fault, as the summary names it", .text = &s->fault_name},
        {"script", "FILE", "run this in place of a seed; with --seed, print its trace",
         .text = &s->script},
        {"keep-going", NULL, "go on after a seed has failed", .flag = &s->keep_going},
    };
    const el_command command = {
        .name = "sim",
        .summary = "run the protocols in a simulated cluster",
        .usage = "sim --seed N | --seeds FROM:TO | --seconds S | --script FILE\n",
        .description = "Exits with 1 if any seed breaks a rule.\n",
        .examples = "sim --seeds 0:99999\n",
        .options = options,
        .option_count = EL_COUNT(options)};
    el_words operands = {0};
    EL_TRY(el_options_parse(&command, argc, argv, &operands, answered, err));
    while (s->focus < FAULT_COUNT &&
           !(s->fault_name && el_same(s->fault_name, sim_fault_name(s->focus))))
        s->focus++;
    if (s->fault_name && s->focus == FAULT_COUNT)
        return el_fail(err, EL_INVALID, "no fault is called \"%s\"", s->fault_name);
    if (s->seed >= 0) s->seeds = (el_range){s->seed, s->seed};
    if (s->script) s->seeds = (el_range){0, 0};
    if (*answered || (operands.count == 0 && (s->seeds.max < INT64_MAX || s->seconds > 0)))
        return EL_OK;
    return el_fail(err, EL_INVALID, "give --seed, --seeds, --seconds or --script, and no operand");
}

int main(int argc, char **argv)
{
    settings s = {.seeds = {0, INT64_MAX}, .seed = -1};
    el_error err;
    bool answered;
    EL_ASSERT(setvbuf(stdout, NULL, _IOLBF, 0) == 0);
    if (parse(&s, argc, argv, &answered, &err) != EL_OK) {
        (void)fprintf(stderr, "sim: %s\n", err.message);
        return EL_EXIT_BAD_INPUT;
    }
    if (answered) return 0;
    (void)mallopt(M_TOP_PAD, 64 << 20); /* or a tenth of the time goes into resizing the heap */
    sim_runtime_init();
    sim_totals *totals =
        mmap(NULL, sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EL_ASSERT(totals != MAP_FAILED);
    double began_seconds = real_seconds();
    s.end_seconds = began_seconds + s.seconds;
    uint64_t failures = run_seeds(&s, totals);
    bool complete =
        s.seed >= 0 || s.script || summarise(totals, failures, real_seconds() - began_seconds);
    return failures > 0 || !complete;
}
