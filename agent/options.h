/* The agent's command line and environment. */
#ifndef EL_AGENT_OPTIONS_H
#define EL_AGENT_OPTIONS_H

#include "common/base/files.h"
#include "common/cli/program.h"
#include "common/protocol/generation.h"
#include "common/protocol/secret.h"
#include "rendezvous/etcd.h"

enum { EL_WORKER_LIMIT = 64, EL_SIGNAL_LIMIT = 16, EL_HOST_TEXT_BYTES = 256 };

/* The options that say where a run starts from. */
typedef struct {
    const char *resume, *load, *key, *allow_mismatch, *optimizer_state;
    int64_t epochs_done; /* negative unless given */
    char epochs_done_text[24];
    bool best, accept_changes;
} el_start_options;

enum { EL_STDOUT, EL_STDERR, EL_STREAMS };

/* What becomes of one of the two streams of a script's workers. The masks are by local rank. */
typedef struct {
    uint64_t redirected, teed;
    const char *duplicate_filters;
} el_stream_options;

/* Without a `program.path`, the agent runs a job file and the rest is zero. */
typedef struct {
    el_program program;
    const char *in_place_option; /* one that shows that it uses libelastic, or NULL */
    /* The job's usual id, while it goes by a random one as a launch of its own; else "". */
    char usual_job_id[EL_NAME_BYTES];
    bool work_dir_given;
    bool work_dir_is_temporary; /* the usual one cannot be made */
    const char *run_id, *role, *signal_names;
    bool virtual_local_rank;
    double gather_s;
    el_address store; /* as asked for, in a job of one node; "" and 0 leave it to us */
    const char *log_dir;
    el_stream_options streams[EL_STREAMS];
    uint64_t hidden; /* local ranks that stay off the console */
} el_script_options;

typedef struct {
    char **argv;
    const char *job_path; /* or the script's */
    el_path work_dir;
    el_path real_work_dir; /* absolute, and without links */
    char job_id[EL_NAME_BYTES];
    bool job_id_given;
    const char *node_id; /* NULL: the host name and a slot */
    int64_t place;       /* --node-rank plus 1, or 0 */
    const char *etcd;    /* NULL: the private one */
    el_address hosted;   /* where to serve that etcd from this machine; a port of 0 for nowhere */
    el_etcd_access etcd_access;
    const char *advertise_addr;
    const char *http; /* NULL for none */
    const char *http_token_file;
    el_range nodes;
    int64_t worker_count; /* 0 until settled, unless given; and so is `threads` */
    int64_t threads;
    const char *device;
    double heartbeat_timeout_s;
    double hang_timeout_s; /* 0: from recent step times */
    double join_timeout_s;
    bool join_timeout_given;
    double grace_s;
    bool grace_given;
    double parting_s; /* for a farewell in etcd; 0 for the usual time */
    int64_t max_restarts, plain_max_restarts;
    double quarantine; /* the first term, as a multiple of a fault's cost; 0 for none */
    int64_t boot;      /* names this machine, until it is started again */
    bool allow_unlike;
    int signals[EL_SIGNAL_LIMIT + 1]; /* those that make this node leave, and SIGCHLD */
    size_t signal_count;
    bool has_secret; /* otherwise it is in the work folder */
    el_secret secret;
    bool fresh;
    uint64_t command_hash; /* of the words that say what to train */
    bool evaluate, dry_run;
    el_start_options start;
    el_script_options script;

    /* What every command line of the trainer has in common. */
    el_words trainer_argv;

    /* Texts that the fields above point into. */
    el_path trainer_path;
    char threads_text[24], node_id_text[32];
    char etcd_text[EL_HOST_TEXT_BYTES + 24], address_text[EL_HOST_BYTES];
    char conf_text[4096];
} el_agent_options;

/* Fills in the defaults and checks every value, but writes no file. */
el_status el_agent_options_parse(el_agent_options *out, int argc, char **argv, bool *answered,
                                 el_error *err);

/* For a job file: completes `trainer_argv` and the number of workers. `report` is what the
 * trainer's check said of this machine's devices, or NULL. */
void el_agent_options_settle(el_agent_options *options, const json_t *report);

/* The next two wait for the work folder, for a bounded time. They are for a node that has not yet
 * joined a job that keeps state. */

/* Whether the work folder is seen to have one. */
bool el_agent_options_show_checkpoint(const el_agent_options *options);
/* The secret that was given, or else the work folder's, which is made if there is none. */
el_status el_agent_options_secret(const el_agent_options *options, el_secret *out, el_error *err);
/* Of this node's key in etcd. */
int64_t el_agent_options_lease_s(const el_agent_options *options);

#endif
