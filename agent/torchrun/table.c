#include <stdlib.h>
#include <string.h>

#include "agent/torchrun/torchrun.h"
#include "common/base/text.h"

static const double YEAR_S = 365 * 86400.0;

void el_torchrun_list(el_option out[EL_TORCHRUN_OPTIONS], el_torchrun_options *g,
                      el_agent_options *o)
{
    g->node_rank = g->master_port = -1;
    el_script_options *script = &o->script;
    const el_option options[] = {
        {"nnodes", "MIN:MAX", "--nodes", .range = &o->nodes, .min = 1, .max = EL_MAX_WORLD,
         .heading = "torchrun's options, also with underscores or as PET_<NAME>"},
        {"standalone", NULL, "one node, that meets nobody", .flag = &g->standalone},
        {"rdzv-backend", "NAME",
         "c10d or static: the endpoint's host runs the etcd; etcd or etcd-v2: it is an etcd",
         .text = &g->rdzv_backend},
        {"rdzv-endpoint", "HOST[:PORT]", "where the nodes meet", .text = &g->rdzv_endpoint},
        {"rdzv-id", "NAME", "--job-id", .text = &g->rdzv_id},
        {"rdzv-conf", "KEY=VALUE,...", "timeouts, is_host, and etcd's certificates",
         .text = &g->rdzv_conf},
        {"node-rank", "N", "nodes are ranked in this order", .integer = &g->node_rank,
         .max = EL_MAX_WORLD - 1},
        {"master-addr", "HOST", "the endpoint's host, in static mode", .text = &g->master_addr},
        {"master-port", "PORT", "its port (default 29500)", .integer = &g->master_port,
         .max = UINT16_MAX},
        {"local-addr", "HOST", "--advertise-addr, or a name for it", .text = &g->local_addr},
        {"module", NULL, "run the script as python -m does", .flag = &script->program.module,
         .letter = 'm'},
        {"no-python", NULL, "run a program directly", .flag = &script->program.no_python},
        {"run-path", NULL, "run the script with runpy.run_path", .flag = &script->program.run_path},
        {"role", "NAME", "ROLE_NAME; the same on all nodes", .text = &script->role},
        {"virtual-local-rank", NULL, "each worker sees only its own GPU, and a LOCAL_RANK of 0",
         .flag = &script->virtual_local_rank},
        {"log-dir", "DIR",
         "for the workers' logs and error files (default: logs/ in the work folder)",
         .text = &script->log_dir},
        {"redirects", "STREAMS",
         "send 1 stdout, 2 stderr or 3 both to log files; or by local rank, as in 0:1,1:2",
         .text = &g->redirects, .letter = 'r'},
        {"tee", "STREAMS", "the same, and show them with a prefix", .text = &g->tee, .letter = 't'},
        {"local-ranks-filter", "N,...", "show the output of these local ranks only",
         .text = &g->local_ranks_filter},
        {"duplicate-stdout-filters", "TEXT,...", "copy shown lines that hold such a text to a file",
         .text = &script->streams[EL_STDOUT].duplicate_filters},
        {"duplicate-stderr-filters", "TEXT,...", "the same for stderr",
         .text = &script->streams[EL_STDERR].duplicate_filters},
        {"signals-to-handle", "NAME,...", "those that make this node leave, and that workers get",
         .text = &script->signal_names},
        {"shutdown-timeout", "S", "--grace", .real = &o->grace_s, .max = YEAR_S},
        {"monitor-interval", "S", "always met: a worker's end is seen at once",
         .real = &g->monitor_interval_s, .max = YEAR_S},
        {"start-method", "NAME", "with --run-path, only spawn", .text = &g->start_method},
        {"event-log-handler", "NAME", "only null; events go to the work folder",
         .text = &g->event_log_handler},
        {"logs-specs", "NAME", "only default", .text = &g->logs_specs},
        {"numa-binding", "MODE", "refused; start the workers through numactl",
         .text = &g->numa_binding},
    };
    _Static_assert(EL_COUNT(options) == EL_TORCHRUN_OPTIONS, "the header counts them");
    for (size_t i = 0; i < EL_TORCHRUN_OPTIONS; i++) {
        out[i] = options[i];
        out[i].torchrun = true;
    }
}

static bool is_other_than(const char *value, const char *usual)
{
    return value && !el_same(value, usual);
}

static el_status refuse(const char *name, const char *why, el_error *err)
{
    return el_fail(err, EL_INVALID, "%s is not supported: %s", name, why);
}

static el_status refuse_options(const el_torchrun_options *g, const el_program *program,
                                el_error *err)
{
    if (g->numa_binding)
        return refuse("--numa-binding", "run the script through numactl, with --no-python", err);
    if (is_other_than(g->logs_specs, "default"))
        return refuse("--logs-specs", "the agent loads no Python plug-ins", err);
    if (is_other_than(g->event_log_handler, "null"))
        return refuse("--event-log-handler", "events go to events/ in the work folder", err);
    if (!is_other_than(g->start_method, "spawn")) return EL_OK;
    if (!el_same(g->start_method, "fork") && !el_same(g->start_method, "forkserver"))
        return el_fail(err, EL_INVALID, "--start-method: expected spawn, fork or forkserver");
    /* torchrun too starts a new interpreter for any other script, whatever the method. */
    if (!program->run_path) return EL_OK;
    return refuse("--start-method", "with --run-path, workers can only be spawned", err);
}

static el_status read_variables(el_agent_options *o, el_error *err)
{
    const char *timer = getenv("TORCHELASTIC_ENABLE_FILE_TIMER");
    if (timer && el_same(timer, "1"))
        return refuse("TORCHELASTIC_ENABLE_FILE_TIMER", "see --hang-timeout", err);
    if (getenv("TORCHELASTIC_HEALTH_CHECK_PORT"))
        return refuse("TORCHELASTIC_HEALTH_CHECK_PORT", "nothing would listen there", err);
    const char *grace = getenv("TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
    if (!grace || !*grace || o->grace_s >= 0) return EL_OK;
    if (el_parse_real(grace, &o->grace_s) && o->grace_s >= 0 && o->grace_s <= YEAR_S) return EL_OK;
    return el_fail(err, EL_INVALID, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT: expected seconds, not \"%s\"",
                   grace);
}

el_status el_torchrun_apply(el_torchrun_options *given, el_agent_options *options, el_error *err)
{
    EL_TRY(refuse_options(given, &options->script.program, err));
    EL_TRY(read_variables(options, err));
    EL_TRY(el_torchrun_conf(given, options, err));
    EL_TRY(el_torchrun_meeting(given, options, err));
    return el_torchrun_workers(given, options, err);
}
