#include "agent/options.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "agent/torchrun/torchrun.h"
#include "common/base/errand.h"
#include "common/base/json.h"
#include "common/base/machine.h"
#include "common/base/process.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"

enum { START_OPTIONS = 11, SHORTEST_LEASE_S = 10 };
static const double year_s = 365 * 86400.0;

/* What is given but not kept as it is. */
typedef struct {
    const char *job_id;
    const char *work_dir;
    const char *secret_file;
    bool in_place;
    el_words sets;
    el_words operands;
    el_torchrun_options torchrun;
} given;

static el_command describe_command(const el_option *options, size_t count, el_program *program)
{
    return (el_command){
        .name = "elastic-agent",
        .summary = "train on a group of nodes that may come and go",
        .usage = "elastic-agent [options] [JOB.json]\n"
                 "elastic-agent [options] SCRIPT.py [ARGUMENT...]\n"
                 "elastic-agent [options] --no-python PROGRAM [ARGUMENT...]\n",
        .description =
            "Run the same command on every node. If one dies, the others carry on, and end with\n"
            "the same weights. They wait while they are fewer than the minimum of --nodes, or if\n"
            "etcd is down too. The manual's page on fault tolerance lists what is not covered.\n"
            "\n"
            "The job file defaults to $ELASTIC_JOB, then to ./job.json. Each option can also be\n"
            "set as ELASTIC_<NAME>, as in ELASTIC_NODES=2:8. An option wins over its variable,\n"
            "but --set adds to ELASTIC_SET.\n"
            "\n"
            "A script runs as under torchrun, and is restarted whenever the nodes change. One "
            "that\n"
            "uses libelastic or the Python package elastic_train carries on in place instead.\n"
            "\n"
            "SIGTERM, SIGINT, SIGHUP and SIGUSR1 make this node finish its step and leave; the\n"
            "last to leave saves. A second Ctrl-C exits at once.\n"
            "\n"
            "Exit codes: 0 the job is finished; 1 this node gave up; 2 bad arguments, job file or\n"
            "data; 3 the whole job failed or was stopped; 75 this node left before it was "
            "finished.\n",
        .examples =
            "# Two to eight nodes on this machine: run this in several terminals\n"
            "elastic-agent --nodes 2:8 job.json\n"
            "# On several machines, with a shared folder\n"
            "elastic-agent --nodes 2:8 --etcd http://etcd:2379 --work-dir /mnt/run job.json\n"
            "# Train a finished job further\n"
            "elastic-agent job.json --set epochs=10\n"
            "# In place of torchrun\n"
            "elastic-agent --nnodes 2:8 --nproc-per-node 8 --rdzv-endpoint host:29400 train.py\n",
        .options = options,
        .option_count = count,
        .reads_environment = true,
        .claim = el_program_claim,
        .claimant = program};
}

static void list_start_options(el_option out[START_OPTIONS], el_agent_options *o)
{
    const el_option options[START_OPTIONS] = {
        {"resume", "PATH",
         "start from the weights, optimizer and position of a checkpoint, ours or PyTorch's",
         .text = &o->start.resume, .heading = "Where to start"},
        {"load", "PATH", "start from the weights only; also takes hf:OWNER/NAME or a URL",
         .text = &o->start.load},
        {"key", "NAME", "where in the starting point the weights are, as in model_ema",
         .text = &o->start.key},
        {"allow-mismatch", "NAME,...",
         "tensors or layers, beside the head, that the starting point may lack, add or have in "
         "another shape; * stands for any text",
         .text = &o->start.allow_mismatch},
        {"epochs-done", "N", "with --resume of a file: how many epochs it has finished",
         .integer = &o->start.epochs_done, .max = 1e6},
        {"optimizer-state", "in-order|zero",
         "with --resume of a file that only numbers its parameters: each group has the model's "
         "order, or the state starts from zero",
         .text = &o->start.optimizer_state},
        {"best", NULL, "of a work folder, take the best checkpoint and not the newest",
         .flag = &o->start.best},
        {"evaluate", NULL, "score that checkpoint, or else the work folder's newest, and exit",
         .flag = &o->evaluate},
        {"dry-run", NULL,
         "print the resolved job, the model and the memory that a worker needs, and exit",
         .flag = &o->dry_run},
        {"fresh", NULL,
         "start over, and move the work folder's earlier run aside; not while that is running, and "
         "not again at a restart",
         .flag = &o->fresh},
        {"accept-changes", NULL, "resume although training settings differ from the checkpoint's",
         .flag = &o->start.accept_changes},
    };
    memcpy(out, options, sizeof options);
}

static el_status parse(el_agent_options *o, given *g, int argc, char **argv, bool *answered,
                       el_error *err)
{
    const el_option options[] = {
        {"nodes", "MIN:MAX", "train with at least MIN and at most MAX nodes, or with N (default 1)",
         .range = &o->nodes, .min = 1, .max = EL_MAX_WORLD},
        {"nproc-per-node", "N",
         "workers on this node, or auto, gpu or cpu; nodes may differ (default: for a job file one "
         "for each GPU, else 1)",
         .text = &g->torchrun.nproc_per_node, .torchrun = true},
        {"etcd", "URL[,URL...]",
         "where the nodes meet; without it, agents that share a work folder on one machine share a "
         "private etcd",
         .text = &o->etcd},
        {"job-id", "NAME", "keeps jobs on one etcd apart (default: from the work folder's path)",
         .text = &g->job_id},
        {"node-id", "NAME", "names this node (default: the host name and a slot)",
         .text = &o->node_id},
        {"work-dir", "DIR",
         "checkpoints and events; running again resumes from it (default: runs/ and the name "
         "of the job file or script)",
         .text = &g->work_dir},
        {"advertise-addr", "IP", "where peers reach this node (default: the route to etcd)",
         .text = &o->advertise_addr},
        {"secret-file", "FILE",
         "holds the secret that all nodes share; or give the secret itself as ELASTIC_SECRET "
         "(default: a random one in the work folder)",
         .text = &g->secret_file},
        {"device", "auto|cpu|cuda", "where to compute (default auto: GPUs if there are any)",
         .text = &o->device},
        {"allow-unlike", NULL,
         "join nodes with another device, instruction set or library version, and so give up the "
         "same bits",
         .flag = &o->allow_unlike},
        {"threads", "N",
         "per CPU worker; never changes the result (default: its share of the cores); for a "
         "script, OMP_NUM_THREADS",
         .integer = &o->threads, .min = 1, .max = 1024},
        {"set", "KEY=VALUE", "override a setting of the job file; may be repeated",
         .list = &g->sets},
        {"in-place", NULL,
         "the script uses libelastic, so start it at once (default: find out when it first runs)",
         .flag = &g->in_place},
        {"http", "ADDR:PORT",
         "serve a dashboard, /metrics, /healthz and /readyz there; a port of 0 is any free one",
         .text = &o->http},
        {"http-token-file", "FILE",
         "holds the token that other machines need for the dashboard (default: a random one in the "
         "work folder)",
         .text = &o->http_token_file},
        {"heartbeat-timeout", "S", "leave a silent node behind after this long (default 3)",
         .real = &o->heartbeat_timeout_s, .min = 0.5, .max = 86400},
        {"hang-timeout", "S",
         "replace a worker that makes no progress for this long (default: 10 long steps, and at "
         "least 60, or 600 for a script); ten times as long if it has no state yet, or all are "
         "stuck; a plain program is restarted once no worker has printed for this long (default: "
         "never)",
         .real = &o->hang_timeout_s, .min = 1, .max = year_s},
        {"join-timeout", "S", "wait this long below MIN, then exit 75; 0 is for ever (default 600)",
         .real = &o->join_timeout_s, .max = year_s},
        {"grace", "S",
         "time to finish the step and save after a signal (default 25, or more once saves are seen "
         "to need it)",
         .real = &o->grace_s, .max = year_s},
        {"max-restarts", "N",
         "failures in a row of one worker, with no step between; of a plain program, failures on "
         "this node without 10 healthy minutes (default 3, but 0 for a plain program on one node)",
         .integer = &o->max_restarts, .max = 1e9, .torchrun = true},
        {"quarantine", "FACTOR",
         "keep this node out after its second crash, hang or freeze for so many times what that "
         "cost the others, doubling with each; exit 1 at the sixth; 0 turns it off (default 40)",
         .real = &o->quarantine, .max = 1e4},
    };
    el_option all[EL_COUNT(options) + START_OPTIONS + EL_ETCD_ACCESS_OPTIONS + EL_TORCHRUN_OPTIONS];
    memcpy(all, options, sizeof options);
    el_option *rest = all + EL_COUNT(options);
    list_start_options(rest, o);
    el_etcd_access_list(rest + START_OPTIONS, &o->etcd_access);
    el_torchrun_list(rest + START_OPTIONS + EL_ETCD_ACCESS_OPTIONS, &g->torchrun, o);
    el_command command = describe_command(all, EL_COUNT(all), &o->script.program);
    return el_options_parse(&command, argc, argv, &g->operands, answered, err);
}

/* A name becomes part of a file name and of keys in etcd. */
static el_status check_name(const char *option, const char *name, el_error *err)
{
    if (!name) return EL_OK;
    char printable[EL_NAME_BYTES];
    json_t *text = json_string(name);
    bool valid = el_copy(printable, sizeof printable, name) && text;
    json_decref(text);
    el_make_printable(printable);
    if (valid && el_same(printable, name) && name[0] != '.' && !strpbrk(name, "/\n")) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "%s: a name is up to %d bytes of text without a slash, and does not start with "
                   "a dot",
                   option, EL_NAME_BYTES - 1);
}

static void default_job_id(el_agent_options *o)
{
    const char *folder = o->real_work_dir.text;
    el_format(o->job_id, sizeof o->job_id, "%.64s-%08" PRIx64, el_path_name(folder),
              el_random_named(0, folder) >> 32);
    for (char *next = o->job_id; *next; next++)
        if (*next <= ' ' || *next > '~') *next = '_';
}

static el_status check_network(const el_agent_options *o, el_error *err)
{
    if (o->etcd && el_etcd_check_endpoints(o->etcd, err) != EL_OK) {
        el_error_prefix(err, "--etcd");
        return err->status;
    }
    if (!o->advertise_addr) return EL_OK;
    if (strspn(o->advertise_addr, "0.:") == strlen(o->advertise_addr))
        return el_fail(err, EL_INVALID, "--advertise-addr: peers cannot reach a node at %s",
                       o->advertise_addr);
    int fd = -1;
    el_address address;
    el_status status = el_listen(o->advertise_addr, &fd, &address, err);
    if (status != EL_OK) el_error_prefix(err, "--advertise-addr");
    el_close(&fd);
    return status;
}

static el_status check_etcd_access(el_agent_options *o, el_error *err)
{
    el_etcd_access *access = &o->etcd_access;
    EL_TRY(el_etcd_access_prepare(access, err));
    if (o->etcd || !(access->cacert || access->cert || access->user)) return EL_OK;
    return el_fail(err, EL_INVALID, "the private etcd takes no certificate or user; give --etcd");
}

static el_status build_trainer_argv(el_agent_options *o, const given *g, el_error *err)
{
    const el_start_options *start = &o->start;
    if (g->in_place) return el_fail(err, EL_INVALID, "--in-place is for scripts, not job files");
    EL_TRY(el_sibling_program(&o->trainer_path, "elastic-train", err));
    el_words *argv = &o->trainer_argv;
    el_words_add(argv, o->trainer_path.text);
    el_words_add(argv, o->job_path);
    el_words_add_option(argv, "--work-dir", o->work_dir.text);
    el_words_add_option(argv, "--resume", start->resume);
    el_words_add_option(argv, "--load", start->load);
    el_words_add_option(argv, "--key", start->key);
    el_words_add_option(argv, "--allow-mismatch", start->allow_mismatch);
    if (start->epochs_done >= 0)
        el_words_add_option(argv, "--epochs-done", start->epochs_done_text);
    el_words_add_option(argv, "--optimizer-state", start->optimizer_state);
    for (size_t i = 0; i < g->sets.count; i++)
        el_words_add_option(argv, "--set", g->sets.items[i]);
    if (start->best) el_words_add(argv, "--best");
    if (start->accept_changes) el_words_add(argv, "--accept-changes");
    if (o->evaluate) el_words_add(argv, "--evaluate");
    if (o->dry_run) el_words_add(argv, "--dry-run");
    return EL_OK;
}

/* Only libelastic can act on these. */
static const char *find_in_place_option(const el_agent_options *o, const given *g)
{
    const el_start_options *start = &o->start;
    if (g->in_place) return "--in-place";
    if (start->resume || start->load) return start->resume ? "--resume" : "--load";
    if (start->key || start->allow_mismatch) return start->key ? "--key" : "--allow-mismatch";
    if (start->epochs_done >= 0) return "--epochs-done";
    if (start->optimizer_state) return "--optimizer-state";
    if (start->best || start->accept_changes) return start->best ? "--best" : "--accept-changes";
    return o->fresh ? "--fresh" : NULL;
}

/* As under torchrun, each launch for one node runs its script, even where they share an etcd. */
static bool is_a_job_of_its_own(const el_agent_options *o)
{
    return o->etcd && o->nodes.max == 1 && !o->job_id_given && !o->script.work_dir_given &&
           !o->script.in_place_option && !el_agent_options_show_checkpoint(o);
}

static el_status check_script(el_agent_options *o, const given *g, el_error *err)
{
    const char *unfit = g->sets.count > 0 ? "--set" : NULL;
    if (o->dry_run) unfit = "--dry-run";
    if (o->device && !el_same(o->device, "auto") && !el_same(o->device, "cpu")) unfit = "--device";
    if (unfit)
        return el_fail(err, EL_INVALID,
                       "%s is for job files; a script takes its own arguments, after %s", unfit,
                       o->job_path);
    const char *source = o->start.resume ? o->start.resume : o->start.load;
    if (o->fresh && source) EL_TRY(el_workdir_check_outside(o->work_dir.text, source, err));
    o->script.in_place_option = find_in_place_option(o, g);
    o->script.work_dir_given = g->work_dir != NULL;
    if (is_a_job_of_its_own(o)) {
        el_copy(o->script.usual_job_id, sizeof o->script.usual_job_id, o->job_id);
        el_format(o->job_id, sizeof o->job_id, "%" PRIx64, el_token_create());
    }
    return el_program_check(&o->script.program, err);
}

static el_status choose_job(el_agent_options *o, const el_words *operands, el_error *err)
{
    static char *variable[2];
    el_program *program = &o->script.program;
    *variable = getenv("ELASTIC_JOB");
    if (*variable && !**variable) *variable = NULL;
    if (!program->path && operands->count == 0 && *variable) el_program_claim(program, variable);
    if (!program->path && (program->module || program->no_python || program->run_path))
        return el_fail(err, EL_INVALID, "name a script or a program to run");
    o->job_path = operands->count > 0 ? operands->items[0] : *variable;
    if (program->path) o->job_path = program->path;
    if (!o->job_path || !*o->job_path) o->job_path = "job.json";
    if (operands->count <= 1) return EL_OK;
    return el_fail(err, EL_INVALID, "expected one job file, but \"%s\" follows %s",
                   operands->items[1], o->job_path);
}

static el_status choose_names(el_agent_options *o, const given *g, el_error *err)
{
    EL_TRY(check_name("--job-id", g->job_id, err));
    EL_TRY(check_name("--rdzv-id", g->torchrun.rdzv_id, err));
    EL_TRY(check_name("--node-id", o->node_id, err));
    o->job_id_given = g->job_id || g->torchrun.rdzv_id;
    if (g->job_id) el_copy(o->job_id, sizeof o->job_id, g->job_id);
    return g->work_dir ? el_path_format(&o->work_dir, err, "%s", g->work_dir)
                       : el_workdir_default(&o->work_dir, o->job_path, err);
}

static uint64_t hash_command(const el_agent_options *o, const given *g)
{
    uint64_t hash = el_random_named(0, o->job_path);
    for (size_t i = 0; i < g->sets.count; i++)
        hash = el_random_named(hash, g->sets.items[i]);
    for (char **word = o->script.program.arguments; word && *word; word++)
        hash = el_random_named(hash, *word);
    const char *source = o->start.resume ? o->start.resume : o->start.load;
    return el_random_named(hash, source ? source : "");
}

static void fill_in_defaults(el_agent_options *o)
{
    o->join_timeout_given = o->join_timeout_s >= 0;
    if (!o->join_timeout_given) o->join_timeout_s = 600;
    o->grace_given = o->grace_s >= 0;
    if (!o->grace_given) o->grace_s = 25;
    if (o->heartbeat_timeout_s == 0) o->heartbeat_timeout_s = 3;
    o->boot = (int64_t)(el_boot_hash() >> 11);
    o->plain_max_restarts = o->max_restarts;
    if (o->max_restarts >= 0) return;
    o->max_restarts = 3;
    /* A script for one node was not written to be restarted, and would overwrite its output. */
    o->plain_max_restarts = o->nodes.max == 1 ? 0 : o->max_restarts;
}

/* Workers need it too, to resume a GPU's checkpoint on a CPU. */
static el_status pass_on_allow_unlike(const el_agent_options *o, el_error *err)
{
    const char *name = "ELASTIC_ALLOW_UNLIKE";
    if ((o->allow_unlike ? setenv(name, "1", 1) : unsetenv(name)) == 0) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot set %s", name);
}

el_status el_agent_options_parse(el_agent_options *out, int argc, char **argv, bool *answered,
                                 el_error *err)
{
    *out = (el_agent_options){.argv = argv,
                              .nodes = {1, 1},
                              .join_timeout_s = -1,
                              .grace_s = -1,
                              .max_restarts = -1,
                              .quarantine = 40,
                              .start.epochs_done = -1};
    given g = {0};
    EL_TRY(parse(out, &g, argc, argv, answered, err));
    if (*answered) return EL_OK;
    EL_TRY(choose_job(out, &g.operands, err));
    EL_TRY(choose_names(out, &g, err));
    out->command_hash = hash_command(out, &g);
    EL_TRY(el_torchrun_apply(&g.torchrun, out, err));
    fill_in_defaults(out);
    EL_TRY(pass_on_allow_unlike(out, err));
    EL_TRY(el_path_resolve(&out->real_work_dir, out->work_dir.text, err));
    if (!*out->job_id) default_job_id(out);
    el_format(out->start.epochs_done_text, sizeof out->start.epochs_done_text, "%" PRId64,
              out->start.epochs_done);
    EL_TRY(check_network(out, err));
    EL_TRY(check_etcd_access(out, err));
    /* A secret is never an option, as anyone may read a command line. Nor do workers inherit it. */
    EL_TRY(el_secret_from_user(&out->secret, g.secret_file, &out->has_secret, err));
    return out->script.program.path ? check_script(out, &g, err) : build_trainer_argv(out, &g, err);
}

void el_agent_options_settle(el_agent_options *o, const json_t *report)
{
    /* Workers do not choose again, or one whose GPU has vanished would come back on the CPU. On a
     * CPU they must still know whether anybody asked for it. */
    if (el_same(el_json_text(report, "device"), "cuda")) o->device = "cuda";
    int64_t gpus = el_json_integer(report, "gpus");
    if (o->worker_count == 0) o->worker_count = EL_MIN(EL_MAX(gpus, 1), EL_WORKER_LIMIT);
    int64_t sharers = o->evaluate ? 1 : o->worker_count;
    if (o->threads == 0) o->threads = EL_MAX((int64_t)el_usable_cores() / sharers, 1);
    el_format(o->threads_text, sizeof o->threads_text, "%" PRId64, o->threads);
    el_words_add_option(&o->trainer_argv, "--threads", o->threads_text);
    el_words_add_option(&o->trainer_argv, "--device", o->device);
}

enum { LISTING_PATIENCE_MS = 5000, SECRET_PATIENCE_MS = 60000 };

typedef struct {
    el_path work_dir;
    bool has_checkpoint;
    el_secret secret;
    el_error error;
} folder_query;

static void look_for_checkpoint(void *data)
{
    folder_query *query = data;
    query->has_checkpoint = el_workdir_has_checkpoint(query->work_dir.text);
}

static void fetch_secret(void *data)
{
    folder_query *query = data;
    query->error.status = el_secret_from_work_folder(&query->secret, query->work_dir.text,
                                                     EL_SECRET_FILE, &query->error);
}

bool el_agent_options_show_checkpoint(const el_agent_options *options)
{
    folder_query query = {.work_dir = options->work_dir};
    el_errand_call call = {look_for_checkpoint, &query, sizeof query};
    return el_errand_try(call, LISTING_PATIENCE_MS) && query.has_checkpoint;
}

el_status el_agent_options_secret(const el_agent_options *options, el_secret *out, el_error *err)
{
    *out = options->secret;
    if (options->has_secret) return EL_OK;
    folder_query query = {.work_dir = options->work_dir};
    if (!el_errand_try((el_errand_call){fetch_secret, &query, sizeof query}, SECRET_PATIENCE_MS))
        return el_fail(err, EL_IO, "the work folder %s, which has the secret, does not answer",
                       options->work_dir.text);
    *out = query.secret;
    *err = query.error;
    return err->status;
}

/* The lease is only a backstop, for a node that nobody is left to watch. */
int64_t el_agent_options_lease_s(const el_agent_options *options)
{
    return EL_MAX(SHORTEST_LEASE_S, (int64_t)ceil(3 * options->heartbeat_timeout_s));
}
