/* A second client of libelastic, for tests of the protocol. Its steps take a millisecond, so faults
 * land in every phase of one, and it uses what the ConvNet does not: a blob, a tensor of integers
 * that first appears after step 3, and gradients whose size jumps by more than any headroom. For
 * large tensors too, see toy_layers.h.
 *
 * It takes elastic-train's place beside an agent. The job file is a flat JSON object; see
 * `open_job`. TOY_GATE names a file that holds the last step allowed, which lets a test keep the
 * job from ending before it is done with it. A worker with TOY_CRASH_AT fails at that step, or at
 * its start for 0; one with TOY_STRAY_AT updates its state wrongly at that step. One with
 * TOY_BUSY is busy after a step while that file exists, and says so once. One with TOY_FINISH ends
 * the job at its first evaluation, and then waits while that file exists. With
 * ELASTIC_MODULE_PATH its sums are on a GPU, while its state stays on the host. For bad data and
 * faulty devices, see `spoil` and `meet_poison`. TOY_JOIN is what a worker suffers as it takes on a
 * state, and the job's `after_retry` what it suffers after a later step than the first was not
 * committed. With the job's `in_results`, the layers' gradients are computed in the memory of the
 * results. Its `ballast_bytes` make the state larger, and not the sums. With TOY_ADOPTS_WRONGLY,
 * each state that a worker takes on is a little off.
 */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "elastic.h"
#include "toy_layers.h"
#include "toy_memory.h"

enum { WEIGHTS = 1001, LATE_STEP = 3, WEIGHT_SUM = 0, LOSS_SUM = 1, FIRST_LAYER_SUM = 2 };
enum { BALLAST_STRIDE = 65521 };

typedef struct {
    float weights[WEIGHTS];
    int64_t late[2];
    bool has_late;
    uint64_t blob;
    uint64_t micro_batches; /* that this rank has computed in this attempt at a task */
    uint64_t computed;      /* micro-batches, by this process */
    bool has_slipped;
    elastic_tensor tensors[3 + TOY_LAYER_LIMIT];
    toy_layers layers;
    float *results;
    uint8_t *ballast;
    size_t ballast_bytes;
    json_t *job;
    toy_memory memory;
} toy;

static elastic_status describe(void *user, elastic_state *out, elastic_error *err)
{
    (void)err;
    toy *t = user;
    t->tensors[0] =
        (elastic_tensor){"weights", "F32", ELASTIC_MODEL, ELASTIC_HOST, 1, {WEIGHTS}, t->weights};
    size_t count = 1;
    for (size_t i = 0; i < t->layers.count; i++)
        t->tensors[count++] = toy_layer_tensor(&t->layers, i);
    if (t->ballast)
        t->tensors[count++] = (elastic_tensor){
            "ballast", "U8", ELASTIC_MODEL, ELASTIC_HOST, 1, {t->ballast_bytes}, t->ballast};
    t->tensors[count] =
        (elastic_tensor){"late", "I64", ELASTIC_MODEL, ELASTIC_HOST, 1, {2}, t->late};
    *out = (elastic_state){.tensors = t->tensors,
                           .tensor_count = count + (size_t)t->has_late,
                           .blob = &t->blob,
                           .blob_bytes = sizeof t->blob};
    return ELASTIC_OK;
}

static void suffer(const char *effect)
{
    if (el_same(effect, "kill")) (void)raise(SIGKILL);
    if (el_same(effect, "abort")) abort();
    while (el_same(effect, "hang"))
        (void)pause();
}

static elastic_status adopt(void *user, const elastic_state *state, bool weights_only,
                            elastic_error *err)
{
    (void)err;
    toy *t = user;
    if (getenv("TOY_JOIN")) suffer(getenv("TOY_JOIN"));
    const elastic_tensor *from = state->tensors;
    toy_read(&t->memory, t->weights, from[0].data, from[0].memory, sizeof t->weights);
    from++;
    for (size_t i = 0; i < t->layers.count; i++, from++)
        if (from->data != t->layers.weights[i])
            toy_read(&t->memory, t->layers.weights[i], from->data, from->memory,
                     t->layers.values * sizeof(float));
    if (t->ballast) {
        toy_read(&t->memory, t->ballast, from->data, from->memory, t->ballast_bytes);
        from++;
    }
    t->has_late = from < state->tensors + state->tensor_count;
    memset(t->late, 0, sizeof t->late);
    if (t->has_late) toy_read(&t->memory, t->late, from->data, from->memory, sizeof t->late);
    if (!weights_only) memcpy(&t->blob, state->blob, sizeof t->blob);
    t->blob += getenv("TOY_ADOPTS_WRONGLY") != NULL;
    return ELASTIC_OK;
}

/* Only the layers, so that a state arrives both in place and beside it. */
static elastic_status place(void *user, elastic_tensor *tensor, elastic_error *err)
{
    (void)err;
    const toy *t = user;
    tensor->data = toy_layers_find(&t->layers, tensor->name);
    tensor->memory = ELASTIC_HOST;
    return ELASTIC_OK;
}

static int64_t number_from(const char *text, int64_t fallback)
{
    int64_t value;
    return text && el_parse_integer(text, &value) ? value : fallback;
}

static float gradient_scale(uint64_t step)
{
    return ldexpf(1, step % 7 == 0 ? 40 : step % 11 == 0 ? -40 : 0);
}

static void add(toy *t, elastic_job *job, const elastic_micro *micro, size_t sum,
                const float *values, size_t count)
{
    elastic_add(job, micro, sum, toy_offer(&t->memory, values, count));
}

static float result(toy *t, const elastic_job *job, size_t sum)
{
    float value;
    toy_read(&t->memory, &value, elastic_result(job, sum), t->memory.kind, sizeof value);
    return value;
}

static bool has_reached(const elastic_task *task, const char *variable)
{
    return (int64_t)task->step >= number_from(getenv(variable), INT64_MAX);
}

/* The variables are for faults of one device, and the job's keys for those of the data or program.
 */
static void spoil(toy *t, const elastic_task *task, const elastic_micro *micro, float *value)
{
    int64_t since_nan = (int64_t)task->step - el_json_integer(t->job, "nan_at");
    if (json_object_get(t->job, "nan_at") && micro->index == 1 && since_nan >= 0 &&
        since_nan <= el_json_integer(t->job, "more_nans"))
        *value = NAN;
    if (has_reached(task, "TOY_NAN_FROM")) *value = NAN;
    if (has_reached(task, "TOY_WRONG_FROM")) *value = nextafterf(*value, INFINITY);
    if (!t->has_slipped && has_reached(task, "TOY_NAN_ONCE_AT"))
        t->has_slipped = true, *value = NAN;
    const char *varies = el_json_text(t->job, "varies");
    if (el_same(varies, "always") || has_reached(task, "TOY_ERRATIC_FROM"))
        *value *= (float)(1 + el_random_unit((uint64_t)getpid(), t->computed));
    if (el_same(varies, "by rank")) *value *= (float)(1 + task->rank);
    if (el_same(varies, "at first") && t->computed == 0) *value *= 2;
    t->computed++;
}

/* At the job's `poison_at`, or once the file TOY_POISON exists. Returns whether the program has met
 * an error that it can report. */
static bool meet_poison(const toy *t, const elastic_task *task, const elastic_micro *micro)
{
    const char *file = getenv("TOY_POISON");
    bool is_due =
        (int64_t)task->step == el_json_integer(t->job, "poison_at") || (file && el_exists(file));
    if (task->kind != ELASTIC_TRAIN || !is_due ||
        (micro->index != 3 && !el_json_flag(t->job, "all_poisoned")))
        return false;
    suffer(el_json_text(t->job, "poison"));
    return true;
}

/* In the middle of a backward pass that the exchange overlaps, while the file TOY_STALL exists. */
static void stall(const elastic_job *job, const elastic_micro *micro)
{
    const char *file = getenv("TOY_STALL");
    if (!file || !elastic_is_overlapped(job, micro) || !el_exists(file)) return;
    (void)fputs("the toy has stalled\n", stderr);
    while (el_exists(file))
        el_sleep_seconds(0.01);
}

/* A repeat's gradient lies there for long enough that an exchange would get at it. */
static void add_layer(toy *t, elastic_job *job, const elastic_micro *micro, size_t layer)
{
    size_t count = t->layers.values;
    const float *gradient = t->layers.gradient;
    if (t->results) {
        gradient =
            memcpy(t->results + WEIGHTS + 1 + layer * count, gradient, count * sizeof(float));
        if (elastic_is_repeat(job, micro)) el_sleep_seconds(0.01);
    }
    add(t, job, micro, FIRST_LAYER_SUM + layer, gradient, count);
}

static void compute(toy *t, elastic_job *job, const elastic_task *task, const elastic_micro *micro)
{
    uint64_t key = micro->seed ^ t->blob;
    for (uint64_t i = 0; i < micro->samples; i++)
        key = el_random(key, elastic_sample(job, micro, i));
    float loss = (float)el_random_unit(key, WEIGHTS);
    if ((int64_t)task->step == el_json_integer(t->job, "infinite_loss_at") && micro->index == 1)
        loss = INFINITY;
    if (task->kind == ELASTIC_EVALUATE) {
        el_sleep_seconds(el_json_real(t->job, "evaluation_seconds"));
        add(t, job, micro, 0, &loss, 1);
        add(t, job, micro, 1, &(float){(float)micro->samples}, 1);
        return;
    }
    double seconds = el_json_real(t->job, "micro_seconds");
    if (has_reached(task, "TOY_SLOW_FROM")) {
        (void)fputs("the toy is slow\n", stderr);
        seconds = el_json_real(t->job, "slow_seconds");
    }
    if (seconds > 0) el_sleep_seconds(seconds);
    float gradient[WEIGHTS];
    for (size_t i = 0; i < WEIGHTS; i++)
        gradient[i] = (t->weights[i] - (float)el_random_unit(key, i)) * gradient_scale(task->step);
    spoil(t, task, micro, &gradient[5]);
    add(t, job, micro, LOSS_SUM, &loss, 1);
    toy_layers *layers = &t->layers;
    for (size_t i = layers->count; i-- > 0;) {
        if (i == 0) stall(job, micro);
        toy_layer_compute(layers, i, task->step, key);
        if (isnan(gradient[5])) layers->gradient[5] = NAN;
        add_layer(t, job, micro, i);
    }
    add(t, job, micro, WEIGHT_SUM, gradient, WEIGHTS);
}

static elastic_status apply(toy *t, elastic_job *job, const elastic_task *task, elastic_error *err)
{
    if (task->kind == ELASTIC_EVALUATE) {
        elastic_metric scores[] = {{"loss", result(t, job, 0)}, {"counted", result(t, job, 1)}};
        return elastic_report(job, scores, 2, err);
    }
    float gradient[WEIGHTS];
    toy_read(&t->memory, gradient, elastic_result(job, WEIGHT_SUM), t->memory.kind,
             sizeof gradient);
    /* The blob takes in every bit of every sum, so no error can fade away. */
    for (size_t i = 0; i < WEIGHTS; i++) {
        uint32_t bits;
        memcpy(&bits, &gradient[i], sizeof bits);
        t->blob = el_random(t->blob, bits);
        t->weights[i] -= 0.1F * gradient[i] / gradient_scale(task->step);
    }
    for (size_t i = 0; i < t->layers.count; i++) {
        toy_read(&t->memory, t->layers.gradient, elastic_result(job, FIRST_LAYER_SUM + i),
                 t->memory.kind, t->layers.values * sizeof(float));
        t->blob = el_random(t->blob, toy_layer_update(&t->layers, i, task->step));
    }
    for (size_t i = 0; i < t->ballast_bytes; i += BALLAST_STRIDE)
        t->ballast[i] += (uint8_t)el_random(t->blob, i);
    t->blob += (int64_t)task->step == number_from(getenv("TOY_STRAY_AT"), -1);
    t->has_late = task->step > LATE_STEP;
    if (t->has_late) t->late[task->step % 2] ^= (int64_t)(t->blob >> 1);
    elastic_metric metrics[] = {{"loss", result(t, job, LOSS_SUM)},
                                {"micro_batches", (double)t->micro_batches}};
    return elastic_report(job, metrics, 2, err);
}

/* At TOY_FAIL_BEFORE or TOY_FAIL_AFTER that step's update. */
static elastic_status apply_or_fail(toy *t, elastic_job *job, const elastic_task *task,
                                    elastic_error *err)
{
    if (!has_reached(task, "TOY_FAIL_BEFORE")) {
        elastic_status status = apply(t, job, task, err);
        if (status != ELASTIC_OK || !has_reached(task, "TOY_FAIL_AFTER")) return status;
    }
    *err = (elastic_error){ELASTIC_IO, "the toy cannot write its log"};
    return err->status;
}

static void pace(uint64_t step)
{
    const char *gate = getenv("TOY_GATE");
    for (bool open = !gate; !open;) {
        char *text;
        size_t bytes;
        el_error err;
        el_sleep_seconds(0.001);
        if (el_read_file(gate, 32, EL_IO, &text, &bytes, &err) != EL_OK) break;
        open = (int64_t)step <= number_from(text, 0);
        free(text);
    }
}

static void work_alone(elastic_job *job)
{
    const char *file = getenv("TOY_BUSY");
    if (!file || !el_exists(file)) return;
    elastic_busy(job, true);
    (void)fputs("the toy is busy\n", stderr);
    while (el_exists(file))
        el_sleep_seconds(0.01);
    elastic_busy(job, false);
}

static void finish_early(elastic_job *job)
{
    const char *file = getenv("TOY_FINISH");
    if (!file) return;
    elastic_finish(job);
    (void)fputs("the toy has finished\n", stderr);
    while (el_exists(file))
        el_sleep_seconds(0.01);
}

static elastic_status train(toy *t, elastic_job *job, elastic_task *task, elastic_error *err)
{
    elastic_status status;
    while ((status = elastic_next(job, task, err)) == ELASTIC_OK && task->kind >= ELASTIC_TRAIN) {
        if ((int64_t)task->step == number_from(getenv("TOY_CRASH_AT"), -1)) (void)raise(SIGKILL);
        pace(task->step);
        t->micro_batches = 0;
        for (elastic_micro micro; elastic_take(job, &micro);) {
            if (meet_poison(t, task, &micro)) {
                *err = (elastic_error){ELASTIC_IO, "the toy cannot read a sample"};
                return err->status;
            }
            compute(t, job, task, &micro);
            t->micro_batches += !elastic_is_repeat(job, &micro);
        }
        bool committed;
        status = elastic_commit(job, &committed, err);
        if (status == ELASTIC_OK && committed) status = apply_or_fail(t, job, task, err);
        if (status != ELASTIC_OK) break;
        const char *effect = el_json_text(t->job, "after_retry");
        if (!committed && task->step > 1 && *effect) {
            suffer(effect);
            *err = (elastic_error){ELASTIC_IO, "the toy has no result to log"};
            return err->status;
        }
        if (committed && task->kind == ELASTIC_EVALUATE) finish_early(job);
        work_alone(job);
    }
    return status;
}

static elastic_status open_job(toy *t, const char *work_dir, elastic_job **out, elastic_error *err)
{
    elastic_sum train_sums[FIRST_LAYER_SUM + TOY_LAYER_LIMIT] = {{"weights", WEIGHTS, ELASTIC_MEAN},
                                                                 {"loss", 1, ELASTIC_METRIC_MEAN}};
    for (size_t i = 0; i < t->layers.count; i++)
        train_sums[FIRST_LAYER_SUM + i] =
            (elastic_sum){t->layers.names[i], t->layers.values, ELASTIC_MEAN};
    static const elastic_sum test_sums[] = {{"loss", 1, ELASTIC_MEAN}, {"count", 1, ELASTIC_TOTAL}};
    char *settings;
    int length = (int)el_json_integer(t->job, "setting_bytes");
    if (asprintf(&settings, length > 0 ? "{\"long\": \"%*s\"}" : "{}", length, "") < 0) abort();
    elastic_config config = {
        .size = sizeof config,
        .work_dir = work_dir,
        .callbacks = {describe, adopt, t},
        .settings = settings,
        .numerics = getenv("TOY_NUMERICS"),
        .epochs = (uint64_t)el_json_integer(t->job, "epochs"),
        .train_samples =
            50 * 22 - 3, /* 50 steps; the last one and each last micro-batch is short */
        .test_samples = 101,
        .global_batch = 22,
        .micro_batch = 4,
        .train_sums = train_sums,
        .train_sum_count = FIRST_LAYER_SUM + t->layers.count,
        .test_sums = test_sums,
        .test_sum_count = 2,
        .save_every_steps = (uint64_t)el_json_integer(t->job, "every_steps"),
        .save_every_epochs = (uint64_t)el_json_integer(t->job, "every_epochs"),
        .save_every_seconds = el_json_real(t->job, "every_seconds"),
        .keep_checkpoints =
            json_object_get(t->job, "keep") ? (uint64_t)el_json_integer(t->job, "keep") : 3,
        .checkpoint_replicas = (uint64_t)el_json_integer(t->job, "replicas"),
        .keep_best = el_json_flag(t->job, "keep_best"),
        .parameter_server = el_json_flag(t->job, "parameter_server"),
        .skip_nonfinite = (uint64_t)el_json_integer(t->job, "skip_nonfinite"),
        .cross_check_every = (uint64_t)el_json_integer(t->job, "cross_check_every"),
        .roll_back = el_json_flag(t->job, "roll_back"),
        .accept_changes = el_json_flag(t->job, "accept_changes"),
        .results = t->results,
        .place = t->layers.count > 0 ? place : NULL,
    };
    toy_memory_init(&t->memory, EL_MAX(WEIGHTS, t->layers.values), &config);
    elastic_status status = elastic_open(&config, out, err);
    free(settings);
    return status;
}

static void allocate_extras(toy *t)
{
    size_t results = WEIGHTS + 1 + t->layers.count * t->layers.values + ELASTIC_RESULT_PADDING;
    if (el_json_flag(t->job, "in_results") && !(t->results = calloc(results, sizeof(float))))
        abort();
    t->ballast_bytes = (size_t)el_json_integer(t->job, "ballast_bytes");
    if (t->ballast_bytes > 0 && !(t->ballast = calloc(t->ballast_bytes, 1))) abort();
}

int main(int argc, char **argv)
{
    const char *work_dir = NULL;
    const char *job_path = NULL;
    for (int i = 1; i < argc; i++) {
        if (!job_path && el_ends_with(argv[i], ".json")) job_path = argv[i];
        if (el_same(argv[i], "--check")) return 0;
        if (el_same(argv[i], "--work-dir")) work_dir = argv[i + 1];
    }
    if (number_from(getenv("TOY_CRASH_AT"), -1) == 0)
        return elastic_fail(&(elastic_error){ELASTIC_IO, "the toy was told to fail"});
    toy t = {.job = json_load_file(job_path, 0, NULL)};
    toy_layers_init(&t.layers, t.job);
    allocate_extras(&t);
    elastic_job *job = NULL;
    elastic_task task = {0};
    elastic_error err;
    elastic_status status = open_job(&t, work_dir, &job, &err);
    if (status == ELASTIC_OK) status = train(&t, job, &task, &err);
    elastic_close(job);
    toy_memory_deinit(&t.memory);
    toy_layers_deinit(&t.layers);
    free(t.results);
    free(t.ballast);
    json_decref(t.job);
    if (status != ELASTIC_OK) return elastic_fail(&err);
    return task.kind == ELASTIC_LEFT ? ELASTIC_EXIT_LEFT : 0;
}
