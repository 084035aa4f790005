#include "trainer/job/settings.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/base/text.h"
#include "trainer/job/schedule.h"

/* Releases `value`. This and the functions below return false if memory ran out. */
static bool put(json_t *settings, const char *key, json_t *value)
{
    return json_object_set_new(settings, key, value) == 0;
}

/* What is switched off is left out, so that a new key does not set a job apart from its old
 * checkpoints. */
static bool put_unless_zero(json_t *settings, const char *key, double value)
{
    return value == 0 || put(settings, key, json_real(value));
}

/* As text, since settings are flat; and as a hash of that if it is long. */
static bool put_list(json_t *settings, const char *key, const json_t *list)
{
    if (json_array_size(list) == 0) return true;
    char *text = json_dumps(list, JSON_SORT_KEYS);
    if (!text) return false;
    bool done =
        put(settings, key,
            strlen(text) <= 100 ? json_string(text)
                                : json_sprintf("%zu items, with the hash %016" PRIx64,
                                               json_array_size(list), el_random_named(0, text)));
    free(text);
    return done;
}

static bool put_model(json_t *settings, const el_job_file *job, const el_dataset_info *data)
{
    return put(settings, "model.name", json_string(job->model.name)) &&
           put(settings, "model.classes", json_integer((json_int_t)data->classes)) &&
           put(settings, "model.channels", json_integer((json_int_t)data->shape.channels)) &&
           put_list(settings, "model.layers", job->model.layers) &&
           put_list(settings, "model.freeze", job->model.freeze) &&
           put_unless_zero(settings, "model.head_std", job->model.head_std) &&
           put_unless_zero(settings, "loss.label_smoothing", job->loss.label_smoothing) &&
           put(settings, "precision", json_string(job->precision));
}

static bool put_data(json_t *settings, const el_job_file *job, const el_dataset_info *data)
{
    char train[EL_TRANSFORMS_TEXT_BYTES];
    char test[EL_TRANSFORMS_TEXT_BYTES];
    el_transforms_describe(train, &job->data.transforms[EL_TRAIN_SET], data->shape.channels);
    el_transforms_describe(test, &job->data.transforms[EL_TEST_SET], data->shape.channels);
    return put(settings, "data.format", json_string(data->format)) &&
           put(settings, "data.digest", json_sprintf("%016" PRIx64, data->digest)) &&
           (data->fingerprint == 0 ||
            put(settings, "data.fingerprint", json_sprintf("%016" PRIx64, data->fingerprint))) &&
           put(settings, "data.train_transforms", json_string(train)) &&
           put(settings, "data.test_transforms", json_string(test));
}

static bool put_optimizer(json_t *settings, const el_optimizer_config *optimizer)
{
    if (!put(settings, "optimizer.name", json_string(optimizer->name)) ||
        !put(settings, "optimizer.lr", json_real(optimizer->lr)) ||
        !put(settings, "optimizer.weight_decay", json_real(optimizer->weight_decay)) ||
        !put_unless_zero(settings, "optimizer.clip_norm", optimizer->clip_norm))
        return false;
    if (el_same(optimizer->name, "adamw"))
        return put(settings, "optimizer.betas",
                   json_pack("[f, f]", optimizer->betas[0], optimizer->betas[1])) &&
               put(settings, "optimizer.eps", json_real(optimizer->eps));
    return put(settings, "optimizer.momentum", json_real(optimizer->momentum)) &&
           put(settings, "optimizer.nesterov", json_boolean(optimizer->nesterov));
}

static bool put_warm_up(json_t *settings, const el_job_file *job)
{
    if (job->schedule.warmup_epochs + job->schedule.warmup_steps == 0) return true;
    return put_unless_zero(settings, "schedule.warmup_epochs",
                           (double)job->schedule.warmup_epochs) &&
           put_unless_zero(settings, "schedule.warmup_steps", (double)job->schedule.warmup_steps) &&
           put(settings, "schedule.warmup_factor", json_real(job->schedule.warmup_factor)) &&
           put(settings, "schedule.per", json_string(job->schedule.per));
}

static bool put_schedule(json_t *settings, const el_job_file *job)
{
    if (!put(settings, "schedule.name", json_string(job->schedule.name)) ||
        !put_warm_up(settings, job))
        return false;
    if (el_same(job->schedule.name, "constant")) return true;
    if (!el_same(job->schedule.name, "cosine"))
        return put(settings, "schedule.gamma", json_real(job->schedule.gamma)) &&
               put_unless_zero(settings, "schedule.step_size", (double)job->schedule.step_size) &&
               put_list(settings, "schedule.milestones", job->schedule.milestones);
    return put(settings, "schedule.per", json_string(job->schedule.per)) &&
           put_unless_zero(settings, "schedule.min_lr", job->schedule.min_lr) &&
           put(settings, "schedule.length", json_integer((json_int_t)el_schedule_epochs(job)));
}

el_status el_job_file_settings(const el_job_file *job, const el_dataset_info *data, char **out,
                               el_error *err)
{
    json_t *settings = json_object();
    bool whole = put_model(settings, job, data) && put_data(settings, job, data) &&
                 put_optimizer(settings, &job->optimizer) && put_schedule(settings, job);
    char *text = whole ? json_dumps(settings, JSON_SORT_KEYS) : NULL;
    json_decref(settings);
    if (!text) return el_fail_nomem(err, "listing the job's settings");
    *out = text;
    return EL_OK;
}
