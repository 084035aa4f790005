/* The command line of elastic-chaos. */
#ifndef EL_CHAOS_SETTINGS_H
#define EL_CHAOS_SETTINGS_H

#include "chaos/inject/scenario.h"
#include "common/cli/program.h"

/* Strings are borrowed from the command line. */
typedef struct {
    const char *job_path; /* or the script's */
    el_program program;
    el_words overrides;                    /* KEY=VALUE */
    const char *work_dir;                  /* NULL until a default is chosen */
    const char *json_path;                 /* NULL for none */
    const char *html_path, *scenario_path; /* likewise */
    el_scenario scenario;                  /* the caller must deinit it */
    const char *device;
    bool force_nccl, survivor;
    el_range nodes;
    int64_t start_nodes, workers_per_node, threads;
    el_fault_set faults;
    double every_seconds; /* exactly one of these two is 0 */
    int64_t every_steps;
    int64_t max_faults, rounds, seed, etcd_members;
    double heartbeat_seconds, hang_seconds; /* 0 leaves them to the agents */
    double stall_seconds;
} el_chaos_settings;

/* Answers --help and the like itself, and then sets *answered. */
el_status el_chaos_settings_parse(int argc, char **argv, el_chaos_settings *out, bool *answered,
                                  el_error *err);
bool el_chaos_wants_network(const el_chaos_settings *settings);
/* Whether a run of this many faults must have had one of this kind. */
bool el_chaos_must_inject(const el_chaos_settings *settings, el_fault_kind kind, size_t injected);
/* Adds the job file with its overrides, or the script short of its arguments, and the device to the
 * command line of a trainer or an agent. */
void el_chaos_add_job(const el_chaos_settings *settings, el_words *argv);

#endif
