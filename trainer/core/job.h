/* The inside of an elastic_job, shared by the files of this folder:
 *
 *   api.c     the public functions      setup.c     opening and closing
 *   start.c   the starting point        import.c    weights that this run did not save
 *   loop.c    what to do at a boundary  task.c      one task: deal, sum, vote, commit
 *   group.c   joining, and the vote     heal.c      finding the newest state
 *   state.c   the caller's tensors      transfer.c  sending a state to peers
 *   saving.c  when to save              report.c    events and last words
 *   restore.c reading checkpoints       audit.c     checking that the replicas are equal
 *   best.c    the best checkpoint       launch.c    options from the agent's command line
 *   errors.c  public and own errors     settings.c  what tells one job from another
 *
 * spread.h lists the files for unshared disks.
 *
 * The rule that keeps ranks in step: whatever leads to a collective is decided only by the
 * generation, the shared state and the last ballot. What a rank alone knows enters by its vote. */
#ifndef EL_CORE_JOB_H
#define EL_CORE_JOB_H

#include "common/workdir/events.h"
#include "storage/weights/weights.h"
#include "trainer/core/control/agent_line.h"
#include "trainer/core/save/saving.h"
#include "trainer/core/state/history.h"
#include "trainer/core/sum/assignment.h"
#include "trainer/core/sum/stragglers.h"
#include "trainer/core/sum/sums.h"

enum { EL_TRANSIT_BYTES = 4 << 20 };
/* Of the keys that a run records in its "settings". A run that names none has version 1. */
enum { EL_SETTINGS_VERSION = 2 };
#define EL_BLOB_TENSOR "elastic/blob"

/* Each entry is the maximum over all ranks, which for a flag means "any rank". */
typedef enum {
    EL_VOTE_UNFINISHED,    /* has micro-batches left, so the sum is not whole */
    EL_VOTE_SUPERSEDED,    /* has heard of a newer generation */
    EL_VOTE_LEAVING,       /* was asked to leave */
    EL_VOTE_STAYING,       /* was not */
    EL_VOTE_STOPPING,      /* has heard that the whole job is to stop */
    EL_VOTE_RETRY_NCCL,    /* has been on TCP for long enough, after NCCL failed */
    EL_VOTE_SAVE_DUE,      /* the state after this commit is due a periodic save */
    EL_VOTE_SAVE_OWED,     /* a save was cut short */
    EL_VOTE_SAVE_WRITING,  /* is writing its shard */
    EL_VOTE_SAVE_WAITING,  /* is waiting for the others' shards */
    EL_VOTE_SAVE_FAILED,   /* has just failed to save */
    EL_VOTE_SAVED_VERSION, /* the newest state that it knows to be in a checkpoint */
    EL_VOTE_BEST_OVERDUE,  /* has waited for the best checkpoint for long enough */
    EL_VOTE_TIME_US,       /* Unix time, for the history */
    EL_VOTE_CHECKSUM,      /* in a task's vote: of its state, and then the complement */
    EL_VOTE_NOT_CHECKSUM,
    EL_VOTE_PEAKS, /* from here on, in a task's vote, one entry for each sum */
} el_vote;

/* The part of the state that is the library's own. */
typedef struct {
    el_progress progress;
    json_t *evaluation; /* the last and the best, or NULL */
    json_t *best;
    uint64_t numerics; /* hash of those that the run began with; 0 before it has */
    bool mixed_numerics;
    bool has_begun; /* the state is not merely new, or a starting point */
    el_history history;
} el_run;

/* The versions of the last best state whose save the group has begun, awaited and given up. */
typedef struct {
    uint64_t begun, awaited, given_up;
    el_wait wait;
} el_best_save;

typedef struct {
    bool open;
    el_generation generation; /* stays, once the group is closed, until the next one */
    el_links links;
    el_comm *comm;          /* NULL in a world of one */
    bool comm_has_deadline; /* its collectives do, as NCCL's */
    uint64_t *ballot;
    el_stragglers pace;
    enum {
        EL_REPLICAS_UNCHECKED,
        EL_REPLICAS_EQUAL,
        EL_REPLICAS_DIFFER
    } replicas; /* since the last commit */
    bool voted_to_leave;
    bool worn_out;    /* this rank has joined only to hand over its state; see check_wear */
    bool dealt;       /* the group has begun a task */
    bool handed_over; /* it closed at a boundary, with every rank agreeing to */
    bool saved_for_waiting;
    uint64_t looked_ms; /* for the job's end, while waiting */
    int64_t saves_begun;
    el_best_save best;
} el_group;

/* What keeps a group on TCP although its devices have a communicator of their own. */
typedef struct {
    const char *reported; /* the last obstacle that was */
    unsigned failures;    /* of that communicator, with the same members and no commit in between */
    bool on_trial;        /* it is being built or used, and has not carried a commit yet */
    uint64_t retry_ms;    /* 0 unless it has been given up for now */
} el_fallback;

typedef struct {
    enum { EL_TASK_NONE, EL_TASK_PAUSED, EL_TASK_RUNNING, EL_TASK_COMMITTED } phase;
    el_batch batch; /* when paused, the accumulator holds part of this */
    el_sums *sums;
    el_assignment share;
    atomic_bool misused; /* elastic_add has no way to say so itself */
    double began_seconds;
    bool whole_share;  /* this attempt computes all that the rank was dealt, so it can be timed */
    uint64_t pause_ms; /* an evaluation stops for a vote at this time */
    json_t *metrics;   /* from elastic_report */
} el_task;

struct elastic_job {
    el_path work_dir;
    elastic_callbacks callbacks;
    const el_device *device;
    void *transit; /* device memory of EL_TRANSIT_BYTES; only with an agent */
    void *landing; /* host memory for a peer's state, from being ready to the first generation */
    size_t landing_bytes;
    el_fallback fallback;
    el_plan plan;
    json_t *settings;
    char *numerics;
    json_t *class_names; /* or NULL */
    char *best_metric;   /* NULL for the first */
    bool best_is_lowest;
    bool on_gpu, fell_back_to_cpu;
    char start[PATH_MAX + 512]; /* "resume PATH" or "load PATH" with its options, or "" */
    bool accept_changes;
    bool evaluate_only;
    bool parameter_server;
    bool keep_history;

    el_agent_line agent;
    int listener;
    el_address address;
    int workdir_claim; /* these two only without an agent */
    el_events events;
    bool announced;

    el_run run;
    struct {
        bool open; /* the replicas differed with no majority, so the state is not believed */
        uint64_t in_a_row; /* times, without getting beyond `step` */
        uint64_t step;
    } dispute;
    void *checksum;   /* device memory for one */
    bool holds_state; /* false until a group has agreed that this is the run's state */
    el_sums train_sums, test_sums;
    el_group group;
    el_task task;
    el_saving saving;
    bool ended;
    elastic_task_kind ending;
};

/* setup.c */
el_status el_job_create(const elastic_config *config, elastic_job **out, el_error *err);
void el_job_destroy(elastic_job *job);

/* settings.c */
el_status el_settings_build(elastic_job *job, const elastic_config *config, el_error *err);
/* Refuses a checkpoint's "run" object if its settings are not ours. */
el_status el_settings_check(const elastic_job *job, const json_t *run, const char *path,
                            el_error *err);
/* Whether the job has more epochs than that run had, or an argument such as --max-steps is raised.
 */
bool el_settings_are_longer(const elastic_job *job, const json_t *run);
/* As elastic_state's changed_settings, but an empty object if there are none. */
el_status el_settings_changes(const elastic_job *job, const json_t *run, json_t **out,
                              el_error *err);
/* A file that was not there when that run began is its output, so its contents cease to count. */
void el_settings_follow_run(elastic_job *job, const json_t *run);
/* What peers must agree on, which is more than checkpoints must. NULL if out of memory. */
json_t *el_settings_for_peers(const elastic_job *job);

/* launch.c: `config` may come to point into the environment, and at `default_work_dir`. */
el_status el_launch_apply(elastic_config *config, el_path *default_work_dir, el_error *err);

/* start.c */
el_status el_start_choose(elastic_job *job, const elastic_config *config, el_error *err);
/* Refuses to go on with a checkpoint's "run" that had other settings, or a GPU that we lack. */
el_status el_start_check_run(const elastic_job *job, const json_t *run, const char *path,
                             el_error *err);

/* import.c: takes the weights, and for a resume also their optimizer and epoch. */
el_status el_import(elastic_job *job, const elastic_config *config, el_weights *weights,
                    const size_t *tied_to, el_error *err);

/* loop.c: returns with a task running, or with the job ended. */
el_status el_loop_next(elastic_job *job, el_error *err);

/* task.c */
el_status el_task_begin(elastic_job *job, el_error *err);
elastic_micro el_task_micro(const el_plan *plan, const el_batch *batch, uint64_t index);
bool el_task_take(elastic_job *job, elastic_micro *out);
el_status el_task_commit(elastic_job *job, el_error *err);

/* foresight.c: as elastic_foresee, while a task is running. */
bool el_foresee(const elastic_job *job, uint64_t ahead, elastic_foreseen *out, uint64_t *samples);

/* group.c */
/* Takes over `generation`, connects, heals and votes. */
el_status el_group_open(elastic_job *job, el_generation *generation, size_t rank, el_error *err);
/* The same for a group of this process alone, unknown to any agent. */
el_status el_group_open_alone(elastic_job *job, el_error *err);
/* Replaces the communicator, at a boundary. */
el_status el_group_retry_nccl(elastic_job *job, el_error *err);
void el_group_close(elastic_job *job);
/* Turns EL_PEER_LOST into a closed group and EL_OK; passes any other status through. */
el_status el_group_survive(elastic_job *job, el_status status, const el_error *err);
el_wait el_group_wait(elastic_job *job, const char *what);
/* Fills the ballot. A task's vote has set its own entries, and passes the number of peaks. */
el_status el_group_vote(elastic_job *job, size_t peak_count, el_error *err);

/* audit.c: a pair of values goes into a max-reduction, and then shows whether all were equal. */
/* Of the caller's state; 0 in a world of one. */
el_status el_audit_checksum(elastic_job *job, uint64_t *out, el_error *err);
el_status el_audit_cast_vote(elastic_job *job, uint64_t pair[2], el_error *err);
bool el_audit_passed(const uint64_t pair[2]);
/* A vote on this alone, which sets `replicas`. */
el_status el_audit_run(elastic_job *job, el_error *err);
/* For EL_FLIP_BIT. */
el_status el_audit_flip_bit(elastic_job *job, el_error *err);

/* best.c */
/* Of the task that has just been committed and reported: the metric that counts, as an iterator, or
 * NULL; and whether it is the best so far. */
void *el_best_reported_score(const elastic_job *job);
bool el_best_is_beaten(const elastic_job *job);
/* Whether a stored evaluation was scored by our metric, in our direction. */
bool el_best_is_comparable(const elastic_job *job, const json_t *evaluation);
/* As elastic_best. */
bool el_best_find(const elastic_job *job, elastic_score *out);
/* Whether the current state is the best, and the group must save it before it trains on. */
bool el_best_is_unsaved(const elastic_job *job);
bool el_best_is_overdue(const elastic_job *job);
/* Gives that save up if it has failed or is overdue. Comes before el_saving_follow_ballot. */
void el_best_follow_ballot(elastic_job *job);
/* Gives the save a moment, and votes again. */
el_status el_best_await(elastic_job *job, el_error *err);

/* heal.c */
el_status el_heal(elastic_job *job, el_error *err);

/* transfer.c: every rank calls it, and those for which it is `needed` take on the source's state.
 */
el_status el_transfer_state(elastic_job *job, size_t source, bool needed, el_error *err);
/* Fresh pages take the system as long to provide as a peer to fill, so a joiner gets them before
 * anybody waits for it. If they prove too few, the transfer makes its own room. */
el_status el_transfer_expect(elastic_job *job, el_error *err);
void el_transfer_stop_expecting(elastic_job *job);

/* state.c */
/* The caller's state, checked. Allocates nothing. */
el_status el_state_view(elastic_job *job, elastic_state *state, el_error *err);
size_t el_state_tensor_bytes(const elastic_tensor *tensor);
/* As el_fit_rules' `tied_to`, for a layout of the caller's state; NULL if nothing is tied. Free it.
 */
el_status el_state_find_tied(elastic_job *job, size_t **out, el_error *err);
/* The layout of the caller's state, and the pointers that el_state_copy needs. */
el_status el_state_describe(elastic_job *job, elastic_state *state, el_layout *layout,
                            el_error *err);
/* Copies bytes `begin` to `end` of the layout to `out`. */
el_status el_state_copy(const elastic_job *job, const elastic_state *state, const el_layout *layout,
                        size_t begin, size_t end, uint8_t *out, el_error *err);
/* The same into pinned memory, without waiting for the device; see el_device's fetch. */
void el_state_fetch(const elastic_job *job, const elastic_state *state, const el_layout *layout,
                    size_t begin, size_t end, uint8_t *out);
/* NULL if out of memory. Shares nothing with the job. */
json_t *el_state_run_to_json(const elastic_job *job);
bool el_state_read_progress(const elastic_job *job, const json_t *run, el_progress *out);
/* Takes on a state whose bytes are in `memory`; with a NULL `run`, its weights only. */
el_status el_state_adopt(elastic_job *job, const el_layout *layout, const uint8_t *bytes,
                         elastic_memory memory, const json_t *run, el_error *err);
/* Fills an empty snapshot, but for its `run`. Release it even after a failure. */
el_status el_state_snapshot(elastic_job *job, el_snapshot *snapshot, el_error *err);
el_status el_state_digest(elastic_job *job, el_digest *out, el_error *err);

/* report.c */
/* Releases `event`. */
void el_report_event(elastic_job *job, json_t *event);
void el_report_restored(elastic_job *job, const char *source);
/* `obstacle` is as el_transport_agree gives it. */
void el_report_communicator(elastic_job *job, const char *obstacle, double seconds);
/* Before el_stragglers_judge: tells the agent each rank's samples a second while it computes. */
void el_report_speeds(elastic_job *job);
/* After el_stragglers_judge: names the ranks that have begun or ceased to lag. */
void el_report_stragglers(elastic_job *job);
/* A rank's state differed from the majority's; or with a `rank` of -1, there was no majority. */
void el_report_corruption(elastic_job *job, int64_t rank, uint64_t step);
el_status el_report_committed_task(elastic_job *job, el_error *err);
el_status el_report_finished(elastic_job *job, bool already, el_error *err);
/* `last`: nobody else was left, so the state went into a checkpoint. */
void el_report_left(elastic_job *job, bool last);

/* errors.c */
elastic_status el_error_to_public(el_status status, const el_error *from, elastic_error *err);
el_status el_error_from_public(elastic_status status, const elastic_error *from, el_error *err);

#endif
