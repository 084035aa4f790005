/* libelastic: data-parallel training that survives the loss and arrival of processes, and gives the
 * same bits for any number of them.
 *
 * The library knows named tensors, samples and steps. It knows no layers and no images. The caller
 * owns the model and runs this loop:
 *
 *     while (elastic_next(job, &task, &err) == ELASTIC_OK && task.kind >= ELASTIC_TRAIN) {
 *         while (elastic_take(job, &micro)) {          // on as many threads as you like
 *             ...compute the samples elastic_sample(job, &micro, 0..micro.samples-1)...
 *             for each sum s: elastic_add(job, &micro, s, values);
 *         }
 *         elastic_commit(job, &committed, &err);
 *         if (committed) ...apply elastic_result(job, s), then elastic_report(...)...
 *     }
 *
 * For the same bits, what is added for a micro-batch must depend only on the state and on that
 * micro-batch, and the state may change only between a commit and the following elastic_next.
 *
 * A process started by elastic-agent joins its group; any other trains alone, to the same result.
 * Unless a function says otherwise, call it from one thread at a time. Arguments are borrowed for
 * the call only. After an error, a job can only be closed.
 *
 * From the first elastic_next until the job ends, the library handles those of these signals that
 * are at their default. SIGTERM, SIGHUP and SIGUSR1, and under an agent SIGINT, act as
 * elastic_leave. A crash within a task (SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL, and an agent's
 * SIGUSR2) acts as elastic_close, on the thread that crashed, before the process dies of it. */
#ifndef ELASTIC_H
#define ELASTIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ELASTIC_API __attribute__((visibility("default")))

typedef enum {
    ELASTIC_OK,
    ELASTIC_INVALID,     /* bad settings, data or checkpoints; a restart cannot help */
    ELASTIC_NOMEM,       /* out of memory */
    ELASTIC_IO,          /* the operating system or a library failed */
    ELASTIC_DEVICE_LOST, /* the compute device is unusable in this process; start another */
    ELASTIC_DIVERGED,    /* a NaN, an infinity, or replicas that keep differing; on all ranks */
    ELASTIC_UNSAVED,     /* the last checkpoint could not be written; every rank gets this */
} elastic_status;

typedef struct {
    elastic_status status;
    char message[2048];
} elastic_error;

/* State */

typedef enum { ELASTIC_HOST, ELASTIC_CUDA } elastic_memory;

typedef enum {
    ELASTIC_MODEL,     /* a parameter or buffer, under the plain model's name; exported */
    ELASTIC_OPTIMIZER, /* anything else that training needs in order to go on */
} elastic_role;

enum { ELASTIC_MAX_DIMS = 8 };

/* A dense, row-major tensor. Names are unique over all roles, and at most 400 bytes of UTF-8.
 * Model tensors with the same data, type and shape are tied: a starting point needs only one of
 * their names, and must not have different values for two. */
typedef struct {
    const char *name;
    const char *dtype; /* as safetensors spells it: "F32", "BF16", "I64", "BOOL", ... */
    elastic_role role;
    elastic_memory memory;
    size_t dims;
    uint64_t shape[ELASTIC_MAX_DIMS];
    const void *data;
} elastic_tensor;

/* Everything that a replica needs. The list of tensors may change from step to step. */
typedef struct {
    const elastic_tensor *tensors;
    size_t tensor_count;
    const void *blob; /* opaque, in host memory */
    size_t blob_bytes;
    /* Only for `adopt`: NULL, or a JSON object of the settings that were different when this state
     * was saved, each with the value that it had, or null. If the state holds such a setting, as an
     * optimizer's holds its rate, put the new value in its place. */
    const char *changed_settings;
} elastic_state;

/* Both are called on the caller's thread, from within elastic_open and elastic_next. `describe` is
 * also called in each elastic_commit, which checks that all replicas are still equal; and both may
 * be called from an elastic_close within a task. */
typedef struct {
    /* Points at the current state, which must stay as it is until the library's call returns. */
    elastic_status (*describe)(void *user, elastic_state *out, elastic_error *err);
    /* Copies a state in, from a peer or a checkpoint. With `weights_only` it holds only
     * ELASTIC_MODEL tensors, and the rest of the caller's state stays as it is. */
    elastic_status (*adopt)(void *user, const elastic_state *state, bool weights_only,
                            elastic_error *err);
    void *user;
} elastic_callbacks;

/* Spares a process that has no state yet a second copy of the one that it gets. It is called with
 * the callbacks' `user` for each tensor, before its bytes come. Set `data` and `memory` to where
 * they are to stay, or leave `data` NULL. The library fills that memory, perhaps from another
 * thread and over several seconds, and `adopt` then gets the same pointers. If the transfer breaks
 * off, it begins again with further calls. */
typedef elastic_status elastic_place(void *user, elastic_tensor *tensor, elastic_error *err);

typedef struct {
    const void *data;
    size_t bytes;
    elastic_memory memory;
} elastic_span;

/* Stands in for `describe` in the checksum of each elastic_commit, for callers whose `describe` is
 * slow. A commit then calls that only before a join, to learn the state's size. Point at all of the
 * state, blob included, in any form that is the same on every rank. It must stay as it is until the
 * library's call returns. If equal states turn out to differ in this form, the task comes again,
 * and that group uses `describe`. */
typedef elastic_status elastic_list_bytes(void *user, const elastic_span **spans, size_t *count,
                                          elastic_error *err);

/* Sums */

typedef enum {
    /* Each micro-batch adds its own mean. The result is the mean over all samples, or over all
     * tokens or the like if you call elastic_weigh. */
    ELASTIC_MEAN,
    ELASTIC_TOTAL, /* the result is the plain sum; whole numbers stay exact up to 2^24 */
    /* The same for values that are only recorded. A NaN or an infinity in one of the two above ends
     * training with ELASTIC_DIVERGED, if it recurs on another node; here, and in any sum of an
     * evaluation, it makes all of that sum's results NaN, and the job goes on. */
    ELASTIC_METRIC_MEAN,
    ELASTIC_METRIC_TOTAL,
    /* As ELASTIC_MEAN, but always over the samples, as for a batch norm's statistics. */
    ELASTIC_SAMPLE_MEAN,
} elastic_reduction;

/* A float tensor that is summed exactly over a task's micro-batches: a gradient, a loss, a count.
 * Calls refer to it by its index in the config's list for that kind of task. The training sums need
 * names that are unique, and in UTF-8. Totals and metrics never travel in 32 bits, so make each
 * tensor's gradient an ELASTIC_MEAN. */
typedef struct {
    const char *name;
    size_t count;
    elastic_reduction reduction;
} elastic_sum;

enum { ELASTIC_RESULT_PADDING = 4096 };

/* Opening */

#define ELASTIC_NEVER UINT64_MAX
enum { ELASTIC_CROSS_CHECK_EVERY = 200 };

/* How a user of your program sets these fields of the config, for errors that advise it. Each may
 * be NULL, for the option of elastic-agent. */
typedef struct {
    const char *work_dir;       /* "--work-dir" */
    const char *fresh;          /* "--fresh" */
    const char *accept_changes; /* "--accept-changes" */
    const char *allow_mismatch; /* "--allow-mismatch" */
} elastic_option_names;

/* Zero everything, then set `size` and what you need. Every job needs `callbacks` and the sections
 * "Data and batches" and "Sums". Later releases only add fields at the end, so a subject may have a
 * second section further down. */
typedef struct {
    size_t size; /* sizeof(elastic_config) */

    /* The program */

    /* NULL for runs/ and the program's name. This, the starting point and how it is read give way
     * to the options of the elastic-agent that started the program. */
    const char *work_dir;
    elastic_callbacks callbacks;
    elastic_memory memory; /* where elastic_add reads and elastic_result points */

    /* What tells this job from another */

    /* A flat JSON object of whatever else decides the result, such as {"optimizer.lr": 0.1}. Peers
     * and checkpoints must agree on it. The library adds "epochs", "seed", "batch.*" and
     * "data.*_samples" from the fields below. */
    const char *settings;
    /* What else decides the bits: library versions, instruction set, device model. Peers may differ
     * here only under --allow-unlike, and the run then records that it cannot be replayed exactly.
     */
    const char *numerics;

    /* Data and batches */

    uint64_t seed;
    uint64_t epochs;
    uint64_t train_samples;
    uint64_t test_samples; /* evaluated after each epoch; may be 0 */
    uint64_t global_batch;
    uint64_t micro_batch;
    uint64_t smallest_micro_batch; /* in training, a shorter remainder joins the one before */
    bool drop_last;

    /* Sums */

    const elastic_sum *train_sums;
    size_t train_sum_count;
    const elastic_sum *test_sums;
    size_t test_sum_count;

    /* When to save */

    uint64_t save_every_steps; /* for these three, 0 is never; the end is always saved */
    uint64_t save_every_epochs;
    double save_every_seconds;
    uint64_t keep_checkpoints; /* 0 keeps them all */

    /* The starting point */

    /* At most one starting point, used while the work folder holds no checkpoint: a work folder, a
     * checkpoint, a PyTorch or safetensors file, hf:OWNER/NAME or a URL. A file's tensors are
     * fitted to those that `describe` gives, and `adopt` gets all of those; so are a checkpoint's,
     * given any of `start_key`, `head` and `allow_mismatch`. Momentum goes to the tensors
     * "optimizer/NAME/momentum_buffer". A state with a blob can be resumed only from our own. */
    const char *resume_from; /* weights, optimizer and position */
    const char *load_from;   /* weights only */
    bool accept_changes;     /* go on although the settings differ from the checkpoint's */
    bool fresh;              /* move the folder's earlier run aside; an agent does this itself */
    /* Evaluate the starting point, or else the work folder's newest checkpoint, once and alone. */
    bool evaluate_only;

    /* The GPU */

    /* With ELASTIC_CUDA: the GPU's index, and a cudaStream_t of it, other than cudaStreamPerThread,
     * that outlives the job. The library makes that GPU the calling thread's current one, and
     * queues its work on that stream. So elastic_add does not wait: it reads `values` after what
     * you have queued there, and before what you queue next. Results are ready in that order too,
     * and `adopt` may just queue its copies. A checkpoint is copied out beside your work, so the
     * tensors in device memory that `describe` names must stay as they are until the next commit,
     * `adopt` or elastic_close. */
    int cuda_device;
    void *cuda_stream;

    /* Nodes without a shared folder */

    /* 0 if all nodes share the work folder. Otherwise each shard of a checkpoint is kept on this
     * many nodes, or on all if there are fewer. Peers must agree on it. */
    uint64_t checkpoint_replicas;

    /* How to read the starting point; each may be NULL or false */

    const char *start_key;      /* where in it the weights are, as in "model_ema" */
    const char *head;           /* the layer that `load_from` may lack or have in another size */
    const char *allow_mismatch; /* shell patterns, with commas between, for others that may */
    bool has_epochs_done;       /* in place of the epoch that a file for `resume_from` stores */
    uint64_t epochs_done;
    bool start_from_best; /* of a work folder, its best checkpoint and not its newest */

    /* Switches */

    /* After an evaluation that is the best so far, train on only once it is saved, and let pruning
     * spare that checkpoint. Peers must agree on it, and report the same scores. */
    bool keep_best;
    /* Rank 0 collects, sums and sends back. The bits are the same. Peers must agree on it. */
    bool parameter_server;
    bool keep_history; /* see elastic_history; peers must agree on it */
    bool renew_head;   /* `load_from` never fills `head`, even if it fits */

    /* Where the results go */

    /* NULL, or memory of the job's kind for the results, which then outlast elastic_close. It holds
     * the sums of either kind of task, and ELASTIC_RESULT_PADDING floats more. From
     * elastic_next on, a sum's part of it is yours until you have added that sum for all of this
     * rank's micro-batches. The last of them may be any for which elastic_is_overlapped. */
    float *results;

    /* What tells this job from another: its command line */

    /* The program's command line without its name, which joins the settings as "arguments.NAME".
     * Paths, lengths that may be raised, options of the node and credentials do not count; the
     * contents of a settings file do. If this and `settings` are both NULL, it is the process's
     * own. `ignored_arguments` has shell patterns for further names that change no result, such as
     * "--tag", or "#1" for the first positional. Each list ends in NULL. */
    const char *const *arguments;
    const char *const *ignored_arguments;

    /* Evaluations and classes */

    /* The metric of elastic_report that picks the best evaluation, or NULL for the first, and
     * whether it is one to lower, like a loss. Peers must agree on both. */
    const char *best_metric;
    bool best_is_lowest;

    /* NULL, or the classes' names in the order of their labels. Checkpoints keep them. */
    const char *const *class_names;
    size_t class_count;

    /* The GPU: programs whose sums are on the host */

    /* With ELASTIC_HOST: the model is on a GPU nonetheless. */
    bool computes_on_gpu;
    /* The program is on the CPU only because it found no GPU. It then does not go on with a run
     * that was on a GPU, unless ELASTIC_ALLOW_UNLIKE is 1. */
    bool fell_back_to_cpu;

    /* How to read the starting point: its optimizer */

    /* For a `resume_from` file whose optimizer only numbers its parameters, in a way that leaves
     * open which they are: "in-order" if each group lists them in the model's order, or "zero" to
     * take none of its state. With NULL such a file is refused. */
    const char *optimizer_state;

    /* Errors */

    elastic_option_names option_names; /* the texts must outlive the job */

    /* Bad data and bad devices; peers must agree on these */

    /* Pass over up to this many steps in a row whose gradient is not finite; see elastic_skipped.
     */
    uint64_t skip_nonfinite;
    /* In one step of this many, and in its first, each rank also computes a micro-batch of another,
     * and they compare checksums. 0 for ELASTIC_CROSS_CHECK_EVERY, or ELASTIC_NEVER. */
    uint64_t cross_check_every;
    /* When that finds a device to be wrong, go back to the newest checkpoint from before the steps
     * that it may have spoilt. `adopt` is called, and those steps come again. */
    bool roll_back;

    /* The program: optional callbacks */

    elastic_place *place;
    elastic_list_bytes *list_bytes; /* on all ranks or on none */
    /* With ELASTIC_CUDA: called from elastic_next before NCCL allocates for a new group, with
     * `callbacks.user`. If your allocator keeps a cache on the GPU, this is when to give it back.
     */
    void (*make_room)(void *user);

    /* Data and batches: lengths; for each, 0 is none */

    /* The job ends after so many steps, even within an epoch. `epochs` may then be 0, for as many
     * as that takes. Raising it continues a finished job. */
    uint64_t max_steps;
    uint64_t evaluate_every_steps; /* besides the end of each epoch, and of the job */
    /* Once the group has trained for so long, all its ranks act as on elastic_leave. The time
     * counts from the elastic_open of its first member, and from 0 again when the job is next
     * started. */
    double max_seconds;

    /* Data and batches: at most one other order than a shuffle */

    bool in_order; /* the data set's own, in every epoch */
    /* For each training sample. An epoch then draws as many samples, with replacement. */
    const double *sample_weights;
    /* For each training sample. Each step then has samples of like length, so that they need little
     * padding; an epoch still has each once, and its own order of steps. */
    const uint32_t *sample_lengths;
} elastic_config;

typedef struct elastic_job elastic_job;

/* Whether this installation can keep sums in ELASTIC_CUDA memory; if not, `err` says why. */
ELASTIC_API bool elastic_has_cuda(elastic_error *err);

/* Load your data and build your kernels first: the first elastic_next tells the group that this
 * process is ready. Release the job with elastic_close. */
ELASTIC_API elastic_status elastic_open(const elastic_config *config, elastic_job **out,
                                        elastic_error *err);
/* Accepts NULL. Until a task has been committed or skipped, this is how to fail: it gives the task
 * up, and first saves the state unless another rank stays to hold it. It does so after a commit
 * too, if a checksum shows that you have changed nothing yet; a lone rank has one only for an
 * evaluation. So close the job before you release the state. */
ELASTIC_API void elastic_close(elastic_job *job);

/* The loop */

typedef enum {
    ELASTIC_FINISHED, /* the job is complete and saved, and the caller holds its final state */
    ELASTIC_LEFT,     /* this process is not needed any more; exit with ELASTIC_EXIT_LEFT */
    ELASTIC_TRAIN,
    ELASTIC_EVALUATE,
} elastic_task_kind;

enum { ELASTIC_EXIT_LEFT = 75 };

typedef struct {
    elastic_task_kind kind;
    uint64_t step; /* from 1: the step to be trained, or else the last one committed */
    uint64_t total_steps;
    uint64_t epoch;         /* of that step, from 1 */
    uint64_t step_in_epoch; /* from 1 */
    uint64_t steps_per_epoch;
    uint64_t samples; /* in this task, over all ranks */
    uint64_t nodes;
    uint64_t world;
    uint64_t rank;
    uint64_t local_rank;
} elastic_task;

/* Says what to do next. Blocks while there is no group, and in between rebuilds the group, copies
 * state and saves checkpoints. A task that did not commit comes again. A process that has just
 * joined may first get a few steps with no micro-batches, which the others have already committed.
 */
ELASTIC_API elastic_status elastic_next(elastic_job *job, elastic_task *out, elastic_error *err);

typedef struct {
    uint64_t index;   /* within the task */
    uint64_t first;   /* the position of its first sample in the epoch, or in the test set */
    uint64_t samples; /* never padded */
    uint64_t seed;    /* for its augmentation and dropout; the same on whichever rank it runs */
} elastic_micro;

/* These three are thread-safe. Once a micro-batch is taken, add each of the task's sums for it
 * exactly once, in any order, or elastic_commit fails. In host memory, elastic_add has read
 * `values` when it returns; NULL stands for zeros. elastic_take returns false when this rank has no
 * more to do. */
ELASTIC_API bool elastic_take(elastic_job *job, elastic_micro *out);
/* The data set's index for the micro-batch's sample `i`. Each epoch has its own order. UINT64_MAX
 * if it has no such sample. */
ELASTIC_API uint64_t elastic_sample(const elastic_job *job, const elastic_micro *micro, uint64_t i);
ELASTIC_API void elastic_add(elastic_job *job, const elastic_micro *micro, size_t sum,
                             const float *values);
/* Gives a micro-batch this weight in each ELASTIC_MEAN and ELASTIC_METRIC_MEAN, in place of its
 * samples: say, the number of its tokens that have a label. Call it before the micro-batch's first
 * add, with a weight from 0 to 2^32, or elastic_commit fails. Weights are rounded to multiples of
 * 2^-32, and summed exactly. With 0, those sums get nothing, not even a NaN. If a whole task weighs
 * nothing, their results are 0, or NaN for a metric. Thread-safe. */
ELASTIC_API void elastic_weigh(elastic_job *job, const elastic_micro *micro, double weight);

typedef struct {
    size_t sum;
    const float *values;
} elastic_addend;

/* As elastic_add for each. A GPU then needs one launch for up to 68 of them. */
ELASTIC_API void elastic_add_all(elastic_job *job, const elastic_micro *micro,
                                 const elastic_addend *addends, size_t count);
/* Whether this rank computes the micro-batch only to check a result, and it is not summed here.
 * Compute and add it as any other; this is for your own counts. Thread-safe. */
ELASTIC_API bool elastic_is_repeat(const elastic_job *job, const elastic_micro *micro);
/* Whether the exchange may overlap this micro-batch's backward pass, if you add each gradient as
 * soon as you have it: it is the last that this rank sums, or a repeat after that. Thread-safe. */
ELASTIC_API bool elastic_is_overlapped(const elastic_job *job, const elastic_micro *micro);
/* For a caller that finds it has added a value too early. Go on with the task as usual; it will not
 * commit, and comes again. `out`, unless NULL, gets that sum over this rank's micro-batches so far,
 * in the job's kind of memory. */
ELASTIC_API void elastic_retract(elastic_job *job, size_t sum, float *out);

typedef struct {
    elastic_task_kind kind;
    elastic_micro micro;
} elastic_foreseen;

/* For loading ahead: the micro-batch that this rank expects to take after `ahead` others, perhaps
 * in a later task. `samples`, unless NULL, gets its indices in the data set. It is only a guess, as
 * the group may change; but micro-batches of equal kind, first, samples and seed are the same.
 * False if there is none. Thread-safe, between elastic_next and elastic_commit. */
ELASTIC_API bool elastic_foresee(const elastic_job *job, uint64_t ahead, elastic_foreseen *out,
                                 uint64_t *samples);

/* Sums over all ranks and votes. If *committed is false, which is no error, change nothing and call
 * elastic_next; otherwise you must apply the results before you do. */
ELASTIC_API elastic_status elastic_commit(elastic_job *job, bool *committed, elastic_error *err);
/* After an elastic_commit that did not commit: whether all ranks have passed over the step, under
 * `skip_nonfinite`. It then has no results, and does not come again. */
ELASTIC_API bool elastic_skipped(const elastic_job *job);
/* A committed sum, the same on every rank. A task's sums lie end to end, in
 * their order. Valid until the following elastic_next. NULL if there is no such sum, or nothing was
 * committed. */
ELASTIC_API const float *elastic_result(const elastic_job *job, size_t sum);

typedef struct {
    const char *name;
    double value;
} elastic_metric;

/* After a commit, adds fields such as "loss" to the task's event. Checkpoints record the last
 * evaluation and the best one, as `best_metric` and `best_is_lowest` pick it. A NaN or an
 * infinity is recorded as null, and is never the best. */
ELASTIC_API elastic_status elastic_report(elastic_job *job, const elastic_metric *metrics,
                                          size_t count, elastic_error *err);

typedef struct {
    uint64_t step, epoch;
    double score;
} elastic_score;

/* The run's best evaluation, counting one that has just been reported; of equals, the first. False
 * if there has been none. */
ELASTIC_API bool elastic_best(const elastic_job *job, elastic_score *out);

enum { ELASTIC_POINT_VALUES = 3 };

typedef struct {
    double time; /* of the commit, in Unix seconds, by the clock that is furthest ahead */
    uint64_t step;
    uint32_t kind;                      /* ELASTIC_TRAIN or ELASTIC_EVALUATE */
    float values[ELASTIC_POINT_VALUES]; /* NaN unless they were recorded */
} elastic_point;

/* With `keep_history`, the state has a point for each task that was committed on the way to it, by
 * whichever ranks. So a newcomer has the points from before it came, and a restore drops those that
 * it undoes. Valid until the following elastic_next or elastic_commit. */
ELASTIC_API const elastic_point *elastic_history(const elastic_job *job, size_t *count);
/* After a commit, gives the task's point its values. Every rank must pass the same. */
ELASTIC_API void elastic_record(elastic_job *job, const float values[ELASTIC_POINT_VALUES]);

/* After a commit, ends the job early: it is evaluated, saved and finished, until its epochs, its
 * max_steps or an argument such as --max-steps are raised. One rank's call ends it for all: no
 * further step is committed, though the others may be given one more task, which does not commit.
 */
ELASTIC_API void elastic_finish(elastic_job *job);

/* This worker's node id in its last group; "" before the first. Valid until the following
 * elastic_next. */
ELASTIC_API const char *elastic_node(const elastic_job *job);

/* Brackets long work of this rank alone, such as generating samples or writing a model. The agent
 * takes no rank for hung meanwhile, and the others wait for it. Calls nest, and each `true` needs
 * its `false`. Thread-safe. */
ELASTIC_API void elastic_busy(elastic_job *job, bool busy);

/* Asks to leave at the next step boundary; the last to leave saves first. A step that would take
 * too long is given up between two micro-batches. Safe in a signal handler and from any thread. */
ELASTIC_API void elastic_leave(elastic_job *job);

/* Hands an error to the agent, or prints it if there is none, and returns the code to exit with.
 * Works without a job, for errors that come before elastic_open. */
ELASTIC_API int elastic_fail(const elastic_error *err);

#ifdef __cplusplus
}
#endif

#endif
