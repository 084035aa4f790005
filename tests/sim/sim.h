/* The simulator: real agents and workers as fibers of one thread, in a world that is a pure
 * function of a seed. README.md says what is real and what is modelled.
 *
 *   fiber.c    time, events and fibers     process.c  processes, their threads and signals
 *   network.c  sockets and poll            runtime.c  clocks, logs, tokens and JSON text
 *   store.c    etcd's keys and leases      gateway.c  the way there and back
 *   trainee.c  a client of libelastic      disk.c     the checkpoints' store
 *   cluster.c  one seed, start to end      nemesis.c  faults
 *   oracle.c   what must hold              crowd.c    membership alone, for very many nodes
 *   operator.c elastic-ctl stop and resume script.c   a known race in place of a seed
 *   ailments.c faults of devices and data  verdicts.c what must hold of those
 *   holders.c  the last holder saves       flapping.c a sick node, and its quarantine
 *   learners.c catch-ups, and their faults collectives.c  widths, buckets and NCCL's habits
 *
 * The fakes take no context, so the world is a global. Each seed starts it afresh. */
#ifndef EL_SIM_H
#define EL_SIM_H

#include "common/base/fault_point.h"
#include "common/cli/options.h"
#include "trainer/core/job.h"

/* Defines what the linker puts in place of `name`, and has the compiler check its type. The build
 * finds the names by looking for this macro. */
#define FAKE(type, name, parameters)                                                               \
    __typeof__(name) fake_##name __asm__("__wrap_" #name);                                         \
    type fake_##name parameters
/* Declares the function that a fake hides, as real_NAME. */
#define REAL(name) __typeof__(name) real_##name __asm__("__real_" #name)

#define TRACE(...) (sim.tracing ? sim_trace(__VA_ARGS__) : (void)0)

/* Times are in microseconds. */
#define MS UINT64_C(1000)
#define SECOND (1000 * MS)
#define NEVER UINT64_MAX
#define SIM_HANG_TIMEOUT_US (2 * SECOND)
#define SIM_GRACE_US (10 * SECOND)

enum { SIM_NODE_LIMIT = 64, SIM_ETCD = SIM_NODE_LIMIT, SIM_WORDS = 10, SIM_STEP_LIMIT = 24 };
enum { SIM_THREAD_LIMIT = 8, SIM_AIMS = 3 };

#define SIM_FAULTS(X)                                                                              \
    X(WORKER_KILLED, "worker killed")                                                              \
    X(NODE_KILLED, "node killed")                                                                  \
    X(POWER_LOST, "power lost")                                                                    \
    X(NODE_DRAINED, "node drained")                                                                \
    X(KILLED_AT_POINT, "killed at a fault point")                                                  \
    X(HUNG_AT_POINT, "hung at a fault point")                                                      \
    X(PAUSED_AT_POINT, "paused at a fault point")                                                  \
    X(RESET_AT_POINT, "connection reset at a fault point")                                         \
    X(NODE_PAUSED, "node paused")                                                                  \
    X(AGENT_PAUSED, "agent paused")                                                                \
    X(WORKER_PAUSED, "worker paused")                                                              \
    X(SPLIT, "partition")                                                                          \
    X(ONE_WAY, "one-way partition")                                                                \
    X(LINK_CUT, "single link cut")                                                                 \
    X(CONNECTION_RESET, "connection reset")                                                        \
    X(BYTES_LATE, "bytes late")                                                                    \
    X(ETCD_AWAY, "etcd away")                                                                      \
    X(ETCD_CUT, "node cut off from etcd")                                                          \
    X(ETCD_EMPTIED, "etcd emptied")                                                                \
    X(LEASE_EXPIRED, "lease expired")                                                              \
    X(REQUEST_LOST, "request lost")                                                                \
    X(REPLY_LOST, "request applied, reply lost")                                                   \
    X(REQUEST_LATE, "request applied much later")                                                  \
    X(REQUEST_DOUBLED, "request applied twice")                                                    \
    X(EVENT_LOST, "watch event lost")                                                              \
    X(EVENT_LATE, "watch event late")                                                              \
    X(EVENT_DOUBLED, "watch event repeated")                                                       \
    X(STORE_SLOW, "store slow")                                                                    \
    X(STORE_STALLED, "store stalled")                                                              \
    X(STORE_FAILING, "store failing")                                                              \
    X(NO_MEMORY, "no memory for a save")                                                           \
    X(OUTPUT_BLOCKED, "output blocked")                                                            \
    X(JOB_STOPPED, "job stopped")                                                                  \
    X(ALL_KILLED, "every node killed")                                                             \
    X(BIT_FLIPPED, "bit flipped")                                                                  \
    X(LASTING_CUT, "partition that stays") /* from here on, not drawn like the others */           \
    X(STORE_FROZEN, "store frozen")                                                                \
    X(NAN_DEVICE, "NaN device")                                                                    \
    X(WRONG_DEVICE, "wrong device")                                                                \
    X(ERRATIC_DEVICE, "erratic device")                                                            \
    X(NONDETERMINISTIC, "program not deterministic")                                               \
    X(BAD_DATA, "bad data")                                                                        \
    X(POISON_KILLS, "micro-batch kills")                                                           \
    X(POISON_HANGS, "micro-batch hangs")                                                           \
    X(PROGRAM_FAILS, "program fails")                                                              \
    X(PROGRAM_CRASHES, "program crashes")                                                          \
    X(LONG_STEP, "drain in a long step")                                                           \
    X(FLAPPING, "node flapping")                                                                   \
    X(GARBAGE, "collective finished with garbage")                                                 \
    X(GARBAGE_IN_OVERLAP, "garbage in an overlapped exchange")                                     \
    X(OVERLAP_BROKEN, "overlapped exchange broken")                                                \
    X(SUM_RESENT, "sum sent again in 64 bits")                                                     \
    X(NARROW_GRID_LEFT, "narrow sum computed again")                                               \
    X(RETRACTED, "value retracted")                                                                \
    X(REPLAYED, "step replayed") /* from here on, what a catch-up meets */                         \
    X(DONOR_LOST, "donor lost in a catch-up")                                                      \
    X(LEARNER_LOST, "learner lost in a catch-up")                                                  \
    X(CATCH_UP_NAN, "NaN in a catch-up")                                                           \
    X(CATCH_UP_FLIP, "replicas differ in a catch-up")                                              \
    X(CATCH_UP_SAVE, "save in a catch-up")                                                         \
    X(CATCH_UP_DRAIN, "drain in a catch-up")                                                       \
    X(CATCH_UP_STOP, "stop in a catch-up")                                                         \
    X(CATCH_UP_FINISH, "finish in a catch-up")                                                     \
    X(CATCH_UP_JOIN, "join in a catch-up")                                                         \
    X(CATCH_UP_EPOCH, "epoch's end in a catch-up")                                                 \
    X(NO_SHARE, "no memory for a share")

#define SIM_FAULT_ENUMERATOR(name, text) FAULT_##name,
typedef enum { SIM_FAULTS(SIM_FAULT_ENUMERATOR) FAULT_COUNT } sim_fault;

typedef struct {
    uint64_t seed; /* the one that is running */
    uint64_t seeds, crowds, excused;
    uint64_t commits, generations, checkpoints, quarantines, simulated_us;
    uint64_t faults[FAULT_COUNT];
} sim_totals;

typedef struct {
    size_t node_count; /* 0 leaves it to the seed */
    sim_fault focus;   /* what every seed has, or FAULT_COUNT */
    bool tracing;
    const char *script; /* or NULL */
} sim_choices;

typedef struct sim_fiber sim_fiber;
typedef struct sim_node sim_node;
typedef struct sim_generation sim_generation;
typedef struct sim_checkpoint sim_checkpoint;

typedef struct {
    uint64_t words[SIM_WORDS];
} sim_weights;

#define SIM_STORE_ERROR "the store has failed"

/* In the order of their faults. */
typedef enum { DISK_SLOW, DISK_STALLED, DISK_FAILING, DISK_TROUBLES } sim_disk_trouble;

typedef struct {
    sim_checkpoint *checkpoints;
    uint64_t until_us[DISK_TROUBLES];
    bool has_published, has_end;
} sim_disk;

typedef struct {
    sim_fault fault;
    const sim_node *node; /* NULL unless it has gone wrong */
    uint64_t local_rank;
    uint64_t from_us, until_us;
    unsigned lone_nans;
} sim_device;

#define SIM_EVERY_MICRO UINT64_MAX

typedef struct {
    sim_fault fault;
    uint64_t step, micro; /* a step of 0 for none */
    bool evaluating;
    uint64_t tries;
    const sim_generation *struck_in;
} sim_poison;

typedef struct sim_process {
    struct sim_process *next; /* all of this seed, newest first */
    sim_node *node;
    int pid;
    bool is_agent;
    bool dead;
    bool struck; /* by a fault that may be its end */
    int wait_status;
    int signal; /* pending */
    uint64_t started_us, paused_until_us;
    sim_fiber *main, *threads[SIM_THREAD_LIMIT];
    struct el_spool *spool; /* NULL until its output has been blocked */

    bool saw_poison; /* an agent: that has killed one of its workers */

    /* A worker's. */
    char agent_fd[16], local_rank_text[16];
    uint64_t local_rank;
    el_token token;
    elastic_job *job; /* NULL unless it is open */
    elastic_tensor tensors[2];
    sim_weights weights;
    uint64_t step;              /* of the last task that it was given or committed */
    bool may_go_back;           /* a census found its state spoilt, or no majority */
    sim_generation *generation; /* the last that it connected in */
    uint64_t collectives;       /* finished in that one */
    uint64_t idle_from_us;      /* when it joined with a state, or committed; or 0 */
    bool stuck;                 /* within the library, for good */

    uint64_t step_began_us; /* when it was first given the task that it is at */
    bool has_erred, in_doubt, has_failed;
    uint64_t commits, flapped_us;
    uint64_t spoilt_steps;           /* a bit for each step of its state that had a wrong value */
    uint64_t wrong_steps;            /* a bit for each to which it added a wrong value, */
    uint64_t wholly_wrong_steps;     /* and for those that it began on a faulty device */
    const sim_generation *warned_in; /* where it first saw the poison kill */
    bool inherits_warning;
    bool will_hang, will_crash; /* in its next micro-batch */

    uint64_t catch_up_from; /* the step of the state that its last catch-up has sent */
    uint64_t put_off_steps; /* a bit for each that it last dealt with no cross-checks, */
    uint64_t owed_steps;    /* and for each that has to make up for a periodic one */
    uint64_t finished_at;   /* the step after which it has called elastic_finish; or 0 */
    bool flipped_in_replay;
} sim_process;

typedef enum { FLAP_CRASHES, FLAP_HANGS, FLAP_FREEZES, FLAP_KINDS } sim_flap;

typedef struct {
    const sim_node *node; /* or NULL */
    sim_flap kind;
    uint64_t commits;         /* that it takes part in each time */
    uint64_t flaps;           /* that are yet to come */
    const sim_process *agent; /* which must have counted the following */
    uint64_t count, step, out_until_us, forget_us, no_holder_us;
} sim_flapper;

struct sim_node {
    size_t index;
    char name[16], host[16];
    sim_process *agent; /* the latest */
    sim_disk *disk;
    uint64_t late_us;          /* its first start is */
    uint64_t short_until_us;   /* of memory */
    uint64_t blocked_until_us; /* its output is */
    uint64_t term_until_us;    /* of its last quarantine */
    bool starting;
    bool absent;    /* until a script starts it */
    bool stopped;   /* until the operator does */
    bool may_fail;  /* its agent has an excuse to give up */
    bool aside;     /* on the smaller side of a partition that stays */
    bool disturbed; /* it has been out of somebody's reach */
};

struct sim_generation {
    sim_generation *next;
    el_generation record;
    uint64_t quit_at; /* the first collective that some member will never finish */
    bool has_trained;
    bool bereaved;     /* a worker has died while this was some member's last */
    bool store_failed; /* for one of its members */
};

typedef struct {
    uint64_t seed, draws;
    bool tracing, scripted, over;
    sim_totals *totals;
    uint64_t now_us;
    sim_process *self; /* NULL outside the fibers */
    sim_process *processes;

    /* The job. */
    size_t node_count;
    sim_node nodes[SIM_NODE_LIMIT];
    el_range range;
    int64_t workers_per_node;
    uint64_t epochs, steps_per_epoch, micro_count, save_every, keep, replicas;
    uint64_t cross_check_every, skip_nonfinite;
    double quarantine;
    uint64_t step_us, latency_us;
    bool lying_collectives, unequal_copies;
    bool narrow;             /* two of the trainee's sums count as large */
    char bucket_bytes[8];    /* as the variable, or empty */
    bool catches_up, places; /* joiners are learners; the trainee has `place` */
    uint64_t piece_us;       /* for each piece of a state */
    uint64_t finish_step;    /* from which the trainee calls elastic_finish; or 0 */
    sim_disk disks[SIM_NODE_LIMIT];

    /* The faults. */
    uint64_t cut_until_us[SIM_NODE_LIMIT + 1][SIM_NODE_LIMIT + 1]; /* from, to */
    bool cut_for_good[SIM_NODE_LIMIT + 1][SIM_NODE_LIMIT + 1];
    uint64_t window_until_us[FAULT_COUNT];
    el_point armed_point[FAULT_COUNT];
    bool held_up; /* by a fault that may make one rank wait for another */
    bool flipped, etcd_was_away, was_stopped, forces_stop, store_troubled, store_failed;
    sim_device device;
    sim_poison poison;
    sim_flapper flapper;
    struct {
        uint64_t step, steps, micro;
    } bad_data;
    sim_fault aims[SIM_AIMS]; /* that wait for a catch-up; FAULT_COUNT for none */
    uint64_t long_step, errors, retractions;
    bool long_step_drained, nondeterministic;
    uint64_t calm_generations;
    uint64_t calm_us; /* when the last is over */

    bool finished;  /* the final checkpoint is published */
    bool diverged;  /* or a worker has rightly failed over the data */
    bool succeeded; /* and an agent has exited with 0 */
} sim_world;

extern sim_world sim;

/* runtime.c */
uint64_t sim_below(uint64_t limit);
uint64_t sim_between(uint64_t least, uint64_t most);
bool sim_one_in(uint64_t count);
/* Zeroed, and freed when the seed is over. */
void *sim_allocate(size_t bytes);
/* Takes over `value`, and releases it when the seed is over. */
json_t *sim_keep(json_t *value);
void sim_trace(const char *format, ...) EL_PRINTF(1);
_Noreturn void sim_fail(const char *format, ...) EL_PRINTF(1);
void sim_runtime_init(void);
void sim_runtime_reset(void);

/* fiber.c */
typedef void sim_handler(void *subject, uint64_t detail);
void sim_after(uint64_t delay_us, sim_handler *handler, void *subject, uint64_t detail);
/* Handles the next event, and runs the fibers that it wakes. False if there is none. */
bool sim_advance(void);
sim_fiber *sim_fiber_start(sim_process *process, void *(*run)(void *), void *argument);
sim_fiber *sim_fiber_self(void);
/* These accept NULL. A fiber that ends itself runs on until it next blocks. */
void sim_fiber_wake(sim_fiber *fiber);
void sim_fiber_end(sim_fiber *fiber);
void sim_fibers_end(const sim_process *process);
bool sim_fiber_ended(const sim_fiber *fiber);
/* Returns at the deadline or when woken, and may do so for no reason. */
void sim_block(uint64_t deadline_us);
void sim_sleep(uint64_t duration_us);
void sim_fibers_reset(void);

/* process.c */
sim_process *sim_process_start(sim_node *node, void *(*run)(void *));
/* Does not return if the process is the caller's. An agent takes its workers with it. */
void sim_process_end(sim_process *process, int wait_status);
/* As a sleep, but the agent's signal to give up can end it. */
void sim_compute(uint64_t duration_us);
/* What the library's handlers do on a crash within a task. Does not return. */
void sim_rescue_and_die(int number);

/* network.c */
bool sim_is_cut(size_t from, size_t to);
uint64_t sim_latency(void);
void sim_network_hand_over(int fd, sim_process *process);
void sim_network_close_all(const sim_process *process);
/* False if the process has no connection to another worker or agent. */
bool sim_network_reset_one(const sim_process *process);
void sim_network_reset_all(const sim_process *process);
void sim_network_reset(void);

/* store.c */
/* The reply, or NULL for a lease that is not found. */
json_t *sim_store_serve(const char *path, const json_t *body, size_t node);
int64_t sim_store_revision(void);
/* The message that a watch gets for a revision from 2 on. Borrowed. */
json_t *sim_store_events(int64_t revision);
bool sim_store_expire_lease(size_t node);
void sim_store_empty(void);
void sim_store_reset(void);

/* gateway.c */
void sim_gateway_notify(void);
/* As when etcd stops: requests on their way are lost, and watches end. */
void sim_gateway_hang_up(void);
void sim_gateway_reset(void);

/* disk.c */
/* Whether the disks together have a whole checkpoint of this step or a later one. */
bool sim_can_restore(uint64_t step);

/* operator.c */
/* False if the operator is at work already. */
bool sim_operator_stop(void);
/* For a node whose agent has exited because the job is stopped. */
void sim_operator_restart(sim_node *node);

/* script.c */
void sim_script_read(const char *path);
/* Fires the rules for the calling worker at this point. */
void sim_script_pass(const char *point);
/* A line of the trace, and of what a script expects. */
void sim_tell(const char *format, ...) EL_PRINTF(1);
void sim_script_judge(void);

/* trainee.c */
void *sim_trainee_run(void *process);
/* The weights one step on, worked out without the library. */
sim_weights sim_trainee_reference(sim_weights weights, uint64_t step);

/* collectives.c */
void sim_collectives_plan(sim_fault focus);

/* learners.c */
/* Comes after sim_collectives_plan. */
void sim_learners_plan(sim_fault focus);
/* The fault of a device that waits for a catch-up, or FAULT_COUNT. */
sim_fault sim_aimed_device_fault(void);
/* May set off a fault, if the calling worker is in a catch-up at this point. */
void sim_learners_pass(el_point point);
bool sim_is_replaying(const sim_process *worker);
/* Whether the others in its group are all learners, who can compare nothing. */
bool sim_has_only_learners(const sim_process *worker);
void sim_note_lost_in_catch_up(const sim_process *worker);

/* oracle.c */
void sim_oracle_reset(void);
bool sim_is_holder(const sim_process *process);
/* Whether only nodes that are `aside` hold the newest state. */
bool sim_is_state_aside(void);
void sim_check_swap(const json_t *value, int64_t last_number);
void sim_check_connected(sim_process *worker);
void sim_check_task(sim_process *worker);
void sim_check_commit(sim_process *worker, bool training);
void sim_check_weights(const sim_weights *weights, uint64_t step, const char *what);
sim_weights sim_reference(uint64_t step);
void sim_check_pruned(void);
void sim_check_left(const sim_process *worker);
void sim_check_worker_error(sim_process *worker, const char *message);
/* A worker has died or given up, and so finishes no more collectives in its generation. */
void sim_note_quit(const sim_process *worker);

/* holders.c */
/* For a worker that goes by its own doing or its agent's. From then on it has no job. */
void sim_check_going(sim_process *worker);
void sim_check_poisoned(sim_process *worker);
void sim_note_killed(const sim_process *worker);

/* flapping.c */
void sim_flapping_plan(sim_fault focus, bool has_faulty_device);
/* Within a task, the calling worker may crash, hang or freeze. */
void sim_tempt_flap(void);
void sim_note_flapped(const sim_process *worker);
void sim_check_admitted(const sim_process *worker);

/* verdicts.c */
void sim_check_wrong_commit(const elastic_task *task);
void sim_check_skip(uint64_t step, bool skipped);
void sim_check_diverged(const sim_process *worker);

/* ailments.c */
void sim_ailments_plan(sim_fault focus);
/* For a while. */
void sim_spoil_device(sim_fault fault, sim_node *node);
bool sim_is_device_faulty(const sim_process *worker);
bool sim_has_bad_data(uint64_t step);
/* What the calling worker gets wrong about a micro-batch; 0 for nothing. */
float sim_ailment_error(const elastic_task *task, const elastic_micro *micro);
/* Whether its program fails there. It may also take long, hang or die. */
bool sim_ailment_stops(const elastic_task *task, const elastic_micro *micro);

/* nemesis.c */
/* A fault lasts until then. */
void sim_calm_from(uint64_t at_us);
void sim_pause_node(sim_node *node, uint64_t for_us);
void sim_empty_etcd(void);
/* One of the faults that a seed draws, after a delay; on any node if `node` is NULL. */
void sim_strike(sim_fault fault, sim_node *node, uint64_t delay_us);
/* One of the faults at a point, for the next few workers that come there. */
void sim_arm(sim_fault fault, el_point point);
void sim_drain(sim_node *node);
/* Drains one node or all. */
void sim_drain_soon(void);
const char *sim_fault_name(sim_fault fault);
void sim_nemesis_plan(sim_fault focus);
void sim_landed(sim_fault fault, const char *where);
void sim_flip(sim_process *worker, uint64_t bit);
bool sim_may_flip(const sim_process *worker);
void sim_flip_any_bit(sim_process *worker);
/* May flip a bit of the calling worker's weights. */
void sim_tempt_flip(void);
/* Whether a fault that strikes single messages does so now; if so it has landed. */
bool sim_strikes(sim_fault fault, size_t node);

/* cluster.c */
/* Returns only if all went well. */
void sim_run(uint64_t seed, sim_choices choices, sim_totals *totals);
void sim_node_start(sim_node *node, uint64_t delay_us);

/* crowd.c */
void sim_crowd_run(void);

#endif
