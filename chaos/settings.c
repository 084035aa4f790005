#include "chaos/settings.h"

#include <inttypes.h>
#include <stdlib.h>

#include "chaos/cluster/etcd_ensemble.h"
#include "chaos/trace/trace.h"
#include "common/base/text.h"

static const double LEAST_HEARTBEAT_SECONDS = 0.5;
static const double LEAST_HANG_SECONDS = 1;
static const double MOST_HEARTBEAT_SECONDS = 86400;
static const double MOST_HANG_SECONDS = 365 * 86400;

static const char DESCRIPTION[] =
    "Trains the job twice on this machine: first undisturbed, in one process, and then on real\n"
    "agents with an etcd of their own, while it injects faults. It prints the pause that each\n"
    "causes, and passes only if each was noticed rightly and both runs end with the same\n"
    "weights, byte for byte. A script must use the Python package elastic_train.\n"
    "\n"
    "Faults:\n"
    "  kill-worker         SIGKILL to a worker, which its agent restarts\n"
    "  kill-node, drain    SIGKILL or SIGTERM to an agent; at the minimum, another is started\n"
    "  join                a new agent\n"
    "  kill-all            SIGKILL to all agents, then a restart on another number of nodes\n"
    "  freeze-node         SIGSTOP to a node until it is left behind, then SIGCONT\n"
    "  freeze-all          the same to all nodes, for longer than the heartbeat timeout\n"
    "  hang-worker         a training thread sleeps for ever\n"
    "  straggler           a worker takes three times as long, until it is named\n"
    "  flip-bit            one bit of a worker's weights changes\n"
    "  crash-step, crash-exchange, crash-recovery, crash-save\n"
    "                      a worker dies at a point inside that phase\n"
    "  crash-donor, crash-learner\n"
    "                      or while a joiner catches up: one that sends the state, or the joiner\n"
    "  damage-checkpoint   kill-all, and a byte of the newest checkpoint changes\n"
    "  disk-full           a worker's writes fail, until a save has failed\n"
    "  freeze-store        all calls to the checkpoint folder block\n"
    "  no-memory           a worker has no memory for a save's copy of the state\n"
    "  block-output        a node's console is a full pipe, and its events and logs block\n"
    "  poison-batch        a micro-batch kills the first two workers that take it\n"
    "  nan-device          a worker's gradients have NaNs from now on\n"
    "  wrong-device, wrong-newcomer\n"
    "                      or wrong bits, from a periodic cross-check or its first step on\n"
    "  flap-node           a node's workers keep crashing, until it is quarantined\n"
    "  etcd-kill-leader, etcd-pause, etcd-restart-empty\n"
    "                      SIGKILL to the leader, SIGSTOP to all members, or loss of all keys\n"
    "  cut-peers, cut-etcd, cut-both, cut-one-way, cut-link\n"
    "                      a node's packets are dropped, in a private network\n"
    "\n"
    "The exit code is 0 for a pass, 1 for a failure and 2 for bad input.\n";

static const char EXAMPLES[] =
    "elastic-chaos job.json --nodes 2:8 --start 4 --faults kill-worker,kill-node,join --every 2\n"
    "elastic-chaos job.json --faults kill-all --every-steps 50 --max-faults 3 --set epochs=1\n"
    "elastic-chaos job.json --faults all --rounds 1 --nodes 3:5 --etcd-members 3 --hang-timeout 5\n"
    "elastic-chaos job.json --scenario bad-night.json --nodes 2:5 --start 4 --html report.html\n"
    "elastic-chaos --nodes 1:4 --every-steps 5 train.py --epochs 1\n";

static el_status parse_options(int argc, char **argv, el_chaos_settings *settings,
                               const char **faults, el_words *operands, bool *answered,
                               el_error *err)
{
    const el_option options[] = {
        {"nodes", "MIN:MAX", "the job's least and greatest number of nodes (default 2:4)",
         .range = &settings->nodes, .min = 1, .max = EL_TRACE_NODE_LIMIT},
        {"start", "N", "nodes at the start (default MIN + 1, or MAX if that is less)",
         .integer = &settings->start_nodes, .min = 1, .max = EL_TRACE_NODE_LIMIT},
        {"faults", "LIST",
         "faults to inject, or all (default kill-worker,kill-node,join); NAME@POINT names a "
         "crash's point, and NAME/N comes in every Nth round only",
         .text = faults},
        {"scenario", "FILE", "a JSON list of faults to inject, instead",
         .text = &settings->scenario_path},
        {"rounds", "N", "inject each kind this many times (default: no limit)",
         .integer = &settings->rounds, .min = 1, .max = 1e9},
        {"survivor", NULL, "keep one node's processes alive, and check that they do not grow",
         .flag = &settings->survivor},
        {"etcd-members", "N", "members of the job's etcd (default 1)",
         .integer = &settings->etcd_members, .min = 1, .max = EL_ENSEMBLE_LIMIT},
        {"heartbeat-timeout", "S", "for the agents (default: ELASTIC_HEARTBEAT_TIMEOUT, or theirs)",
         .real = &settings->heartbeat_seconds, .min = LEAST_HEARTBEAT_SECONDS,
         .max = MOST_HEARTBEAT_SECONDS},
        {"hang-timeout", "S", "for the agents (default: ELASTIC_HANG_TIMEOUT, or theirs)",
         .real = &settings->hang_seconds, .min = LEAST_HANG_SECONDS, .max = MOST_HANG_SECONDS},
        {"every", "SECONDS", "the least time between two faults (default 2)",
         .real = &settings->every_seconds, .min = 0.001, .max = 1e6},
        {"every-steps", "N", "the least number of committed steps between two faults, instead",
         .integer = &settings->every_steps, .min = 1, .max = 1e9},
        {"max-faults", "N", "inject no more than this many (default: no limit)",
         .integer = &settings->max_faults, .min = 1, .max = 1e9},
        {"seed", "N", "chooses the faults, their victims and their delays (default 1)",
         .integer = &settings->seed, .min = 0, .max = 1e15},
        {"set", "KEY=VALUE", "override a job setting in both runs; may be repeated",
         .list = &settings->overrides},
        {"nproc-per-node", "N", "workers on each node (default 1)",
         .integer = &settings->workers_per_node, .min = 1, .max = EL_TRACE_WORKER_LIMIT},
        {"threads", "N", "threads of each worker (default 1); the reference uses all cores",
         .integer = &settings->threads, .min = 1, .max = 256},
        {"device", "auto|cpu|cuda", "auto, cpu or cuda, for both runs (default auto)",
         .text = &settings->device},
        {"force-nccl", NULL,
         "have NCCL take each node for a host of its own, so that nodes which share a GPU use it "
         "over loopback, and not our TCP ring",
         .flag = &settings->force_nccl},
        {"work-dir", "DIR", "a new or empty folder (default runs/<job>-chaos-<number>)",
         .text = &settings->work_dir},
        {"stall-timeout", "S", "fail after this many seconds without progress (default 120)",
         .real = &settings->stall_seconds, .min = 0.001, .max = 1e6},
        {"json", "FILE", "also write the faults, pauses and checks to this file",
         .text = &settings->json_path},
        {"html", "FILE", "also write the work folder's report.html to this file",
         .text = &settings->html_path},
        {"module", NULL, "run the script as python -m does", .flag = &settings->program.module,
         .letter = 'm'},
        {"no-python", NULL, "run a program that uses libelastic",
         .flag = &settings->program.no_python},
    };
    const el_command command = {
        .name = "elastic-chaos",
        .summary = "break a training job on purpose, and check that its result does not change",
        .usage = "elastic-chaos [options] JOB.json\n"
                 "elastic-chaos [options] SCRIPT.py [ARGUMENT...]\n",
        .description = DESCRIPTION,
        .examples = EXAMPLES,
        .options = options,
        .option_count = EL_COUNT(options),
        .claim = el_program_claim,
        .claimant = &settings->program,
    };
    return el_options_parse(&command, argc, argv, operands, answered, err);
}

/* Fills in the defaults that depend on other options, and checks options against each other. */
static el_status reconcile(el_chaos_settings *settings, el_error *err)
{
    el_range nodes = settings->nodes;
    if (settings->start_nodes == 0) settings->start_nodes = EL_MIN(nodes.min + 1, nodes.max);
    if (settings->start_nodes < nodes.min || settings->start_nodes > nodes.max)
        return el_fail(err, EL_INVALID,
                       "--start %" PRId64 " is outside --nodes %" PRId64 ":%" PRId64,
                       settings->start_nodes, nodes.min, nodes.max);
    if (settings->every_seconds > 0 && settings->every_steps > 0)
        return el_fail(err, EL_INVALID, "give either --every or --every-steps, not both");
    if (settings->survivor && nodes.min < 2)
        return el_fail(err, EL_INVALID, "--survivor needs a minimum of 2 in --nodes");
    if (settings->every_seconds == 0 && settings->every_steps == 0) settings->every_seconds = 2;
    return EL_OK;
}

/* The agents would obey these and the reference run would not, so the two could never agree. */
static el_status check_environment(el_error *err)
{
    static const char *const names[] = {"ELASTIC_SET",         "ELASTIC_LOAD",
                                        "ELASTIC_RESUME",      "ELASTIC_FRESH",
                                        "ELASTIC_EVALUATE",    "ELASTIC_KEY",
                                        "ELASTIC_BEST",        "ELASTIC_ALLOW_MISMATCH",
                                        "ELASTIC_EPOCHS_DONE", "ELASTIC_OPTIMIZER_STATE"};
    for (size_t i = 0; i < EL_COUNT(names); i++) {
        const char *value = getenv(names[i]);
        if (value && *value)
            return el_fail(err, EL_INVALID,
                           "%s would change the agents' run but not the reference run, so unset "
                           "it. To change both, use --set, as in --set model.weights=PATH.",
                           names[i]);
    }
    return EL_OK;
}

/* The agents would obey the variable, and a fault must outlast the timeouts that they really have.
 */
static el_status inherit_timeout(const char *name, double least, double most, double *seconds,
                                 el_error *err)
{
    const char *value = getenv(name);
    if (*seconds > 0 || !value || !*value) return EL_OK;
    if (el_parse_real(value, seconds) && *seconds >= least && *seconds <= most) return EL_OK;
    return el_fail(err, EL_INVALID, "%s: expected a number from %.10g to %.10g, not \"%s\"", name,
                   least, most, value);
}

static el_status choose_faults(el_chaos_settings *settings, const char *list, el_error *err)
{
    if (!settings->scenario_path) {
        if (el_fault_set_parse(list ? list : "kill-worker,kill-node,join", &settings->faults,
                               err) == EL_OK)
            return EL_OK;
        el_error_prefix(err, "--faults");
        return EL_INVALID;
    }
    el_scenario_limits limits = {settings->nodes, (size_t)settings->start_nodes,
                                 (size_t)settings->workers_per_node, (uint64_t)settings->seed};
    EL_TRY(el_scenario_load(settings->scenario_path, &limits, &settings->scenario, err));
    for (size_t i = 0; i < settings->scenario.count; i++)
        settings->faults.has[settings->scenario.plans[i].kind] = true;
    return EL_OK;
}

static el_status choose_job(el_chaos_settings *settings, const el_words *operands, el_error *err)
{
    settings->job_path = settings->program.path ? settings->program.path : operands->items[0];
    if (!settings->program.path && operands->count != 1)
        return el_fail(err, EL_INVALID, "expected one job file, not %zu; --help shows examples",
                       operands->count);
    if (!settings->program.path) return EL_OK;
    if (settings->overrides.count > 0 || el_same(settings->device, "cuda"))
        return el_fail(err, EL_INVALID,
                       "%s is for job files; a script takes its own arguments, after %s",
                       settings->overrides.count > 0 ? "--set" : "--device", settings->job_path);
    return el_program_check(&settings->program, err);
}

el_status el_chaos_settings_parse(int argc, char **argv, el_chaos_settings *out, bool *answered,
                                  el_error *err)
{
    el_chaos_settings settings = {.nodes = {2, 4},
                                  .device = "auto",
                                  .workers_per_node = 1,
                                  .threads = 1,
                                  .max_faults = INT64_MAX,
                                  .rounds = INT64_MAX,
                                  .etcd_members = 1,
                                  .seed = 1,
                                  .stall_seconds = 120};
    const char *faults = NULL;
    el_words operands = {0};
    EL_TRY(parse_options(argc, argv, &settings, &faults, &operands, answered, err));
    if (*answered) return EL_OK;
    EL_TRY(choose_job(&settings, &operands, err));
    if (settings.scenario_path && (faults || settings.survivor || settings.rounds != INT64_MAX ||
                                   settings.every_seconds > 0 || settings.every_steps > 0))
        return el_fail(err, EL_INVALID,
                       "--scenario says which faults come, when and to whom, so leave out "
                       "--faults, --every, --every-steps, --rounds and --survivor");
    EL_TRY(reconcile(&settings, err));
    EL_TRY(check_environment(err));
    EL_TRY(inherit_timeout("ELASTIC_HEARTBEAT_TIMEOUT", LEAST_HEARTBEAT_SECONDS,
                           MOST_HEARTBEAT_SECONDS, &settings.heartbeat_seconds, err));
    EL_TRY(inherit_timeout("ELASTIC_HANG_TIMEOUT", LEAST_HANG_SECONDS, MOST_HANG_SECONDS,
                           &settings.hang_seconds, err));
    EL_TRY(choose_faults(&settings, faults, err));
    *out = settings;
    return EL_OK;
}

bool el_chaos_wants_network(const el_chaos_settings *settings)
{
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++)
        if (settings->faults.has[kind] && el_fault_is(kind, EL_CUTS)) return true;
    return false;
}

/* The planner drops a join that finds the group full, unless a kill-node can make room. */
static bool finds_room_to_join(const el_chaos_settings *settings)
{
    const bool *asked = settings->faults.has;
    if (asked[EL_KILL_NODE]) return settings->nodes.min < settings->nodes.max;
    return settings->start_nodes < settings->nodes.max && !asked[EL_KILL_ALL] &&
           !asked[EL_DAMAGE_CHECKPOINT];
}

bool el_chaos_must_inject(const el_chaos_settings *settings, el_fault_kind kind, size_t injected)
{
    return settings->rounds != INT64_MAX && injected < (size_t)settings->max_faults &&
           settings->faults.has[kind] && (kind != EL_JOIN_NODE || finds_room_to_join(settings));
}

void el_chaos_add_job(const el_chaos_settings *settings, el_words *argv)
{
    el_words_add_option(argv, "--device", settings->device);
    if (settings->program.path) el_words_add(argv, "--in-place");
    if (settings->program.module) el_words_add(argv, "--module");
    if (settings->program.no_python) el_words_add(argv, "--no-python");
    for (size_t i = 0; i < settings->overrides.count; i++)
        el_words_add_option(argv, "--set", settings->overrides.items[i]);
    el_words_add(argv, settings->job_path);
}
