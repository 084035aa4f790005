#include "trainer/job/keys.h"

#include "common/base/text.h"
#include "trainer/job/transform_list.h"

static el_status read_betas(const el_field *field, json_t *value, void *member, el_error *err)
{
    if (json_array_size(value) != 2)
        return el_field_expected("two numbers, as in [0.9, 0.999]", value, err);
    EL_TRY(el_field_real(field, json_array_get(value, 0), member, err));
    return el_field_real(field, json_array_get(value, 1), (double *)member + 1, err);
}

static el_status read_milestones(const el_field *field, json_t *value, void *member, el_error *err)
{
    EL_TRY(el_field_list(field, value, member, err));
    const el_field epoch = {.min = 1, .max = 1e6};
    uint64_t checked;
    for (size_t i = 0; i < json_array_size(value); i++)
        EL_TRY(el_field_integer(&epoch, json_array_get(value, i), &checked, err));
    return EL_OK;
}

#define AT(member) EL_MEMBER(el_job_file, member)
#define LARGEST_EXACT 9007199254740991.0 /* 2^53 - 1: other JSON readers round what is larger */

const el_field el_job_file_keys[] = {
    {"model.name", el_field_text, AT(model.name)},
    {"model.classes", el_field_integer, AT(data.classes), .min = 1, .max = 1e6},
    {"model.channels", el_field_integer, AT(data.channels), .min = 1, .max = EL_CHANNEL_LIMIT},
    {"model.weights", el_field_text, AT(model.weights.text)},
    {"model.weights_key", el_field_text, AT(model.weights_key)},
    {"model.allow_mismatch", el_field_text, AT(model.allow_mismatch)},
    {"model.layers", el_field_list, AT(model.layers), .max = EL_LAYERS_LIMIT - 1},
    {"model.freeze", el_field_list, AT(model.freeze), .max = EL_LAYERS_LIMIT},
    {"model.head_std", el_field_real, AT(model.head_std), .min = 1e-30, .max = 1e6},
    {"model.recompute", el_field_flag, AT(model.recompute)},
    {"data.format", el_field_choice, AT(data.format), EL_CHOICES("idx", "cifar", "image-folder")},
    {"data.path", el_field_text, AT(data.path.text)},
    {"data.train_dir", el_field_text, AT(data.parts[EL_TRAIN_SET].text)},
    {"data.test_dir", el_field_text_or_false, AT(data.parts[EL_TEST_SET].text)},
    {"data.train_labels", el_field_text, AT(data.labels[EL_TRAIN_SET].text)},
    {"data.test_labels", el_field_text, AT(data.labels[EL_TEST_SET].text)},
    {"data.max_bad_images", el_field_integer, AT(data.bad_image_limit), "100", .max = 1e9},
    {"data.loader_threads", el_field_integer, AT(loader_threads), .max = 1024},
    {"data.train_limit", el_field_integer, AT(data.limit[EL_TRAIN_SET]), .min = 1, .max = 1e12},
    {"data.test_limit", el_field_integer, AT(data.limit[EL_TEST_SET]), .min = 1, .max = 1e12},
    {"data.train_transforms", el_field_transforms, AT(data.transforms[EL_TRAIN_SET])},
    {"data.test_transforms", el_field_transforms, AT(data.transforms[EL_TEST_SET])},
    {"batch.global", el_field_integer, AT(batch.global), "128", .min = 1, .max = 1 << 20},
    {"batch.micro", el_field_integer, AT(batch.micro), "32", .min = 1, .max = 1 << 16},
    {"batch.drop_last", el_field_flag, AT(batch.drop_last)},
    {"loss.label_smoothing", el_field_real, AT(loss.label_smoothing), .max = 1},
    {"optimizer.name", el_field_choice, AT(optimizer.name), "\"sgd\"", EL_CHOICES("sgd", "adamw")},
    {"optimizer.lr", el_field_real, AT(optimizer.lr), "0.05", .max = 1e38},
    {"optimizer.momentum", el_field_real, AT(optimizer.momentum), .max = 1},
    {"optimizer.nesterov", el_field_flag, AT(optimizer.nesterov)},
    {"optimizer.weight_decay", el_field_real, AT(optimizer.weight_decay), .max = 1e38},
    {"optimizer.betas", read_betas, AT(optimizer.betas), "[0.9, 0.999]", .max = 0.9999999},
    {"optimizer.eps", el_field_real, AT(optimizer.eps), "1e-8", .min = 1e-30, .max = 1e6},
    {"optimizer.clip_norm", el_field_real, AT(optimizer.clip_norm), .max = 1e38},
    {"schedule.name", el_field_choice, AT(schedule.name), "\"constant\"",
     EL_CHOICES("constant", "step", "multistep", "cosine")},
    {"schedule.per", el_field_choice, AT(schedule.per), "\"epoch\"", EL_CHOICES("epoch", "step")},
    {"schedule.epochs", el_field_integer, AT(schedule.epochs), .min = 1, .max = 1e6},
    {"schedule.step_size", el_field_integer, AT(schedule.step_size), .min = 1, .max = 1e6},
    {"schedule.milestones", read_milestones, AT(schedule.milestones), .max = 1000},
    {"schedule.gamma", el_field_real, AT(schedule.gamma), "0.1", .max = 1},
    {"schedule.min_lr", el_field_real, AT(schedule.min_lr), .max = 1e38},
    {"schedule.warmup_epochs", el_field_integer, AT(schedule.warmup_epochs), .max = 1e6},
    {"schedule.warmup_steps", el_field_integer, AT(schedule.warmup_steps), .max = 1e12},
    {"schedule.warmup_factor", el_field_real, AT(schedule.warmup_factor), "0.01", .max = 1},
    {"epochs", el_field_integer, AT(epochs), "1", .min = 1, .max = 1e6},
    {"seed", el_field_integer, AT(seed), .max = LARGEST_EXACT},
    {"precision", el_field_choice, AT(precision), "\"fp32\"", EL_CHOICES("fp32", "tf32", "bf16")},
    {"reduce", el_field_choice, AT(reduce), "\"all-reduce\"",
     EL_CHOICES("all-reduce", "parameter-server")},
    {"skip_nonfinite", el_field_integer, AT(skip_nonfinite), .max = 1e12},
    {"cross_check_every", el_field_integer, AT(cross_check_every), "200", .max = 1e12},
    {"roll_back", el_field_flag, AT(roll_back)},
    {"checkpoint.every_steps", el_field_integer, AT(checkpoint.every_steps), .max = 1e12},
    {"checkpoint.every_epochs", el_field_integer, AT(checkpoint.every_epochs), .max = 1e6},
    {"checkpoint.every_seconds", el_field_real, AT(checkpoint.every_seconds), "300", .max = 1e9},
    {"checkpoint.keep", el_field_integer, AT(checkpoint.keep), "3", .max = 1e6},
    {"checkpoint.replicas", el_field_integer, AT(checkpoint.replicas), .max = 4096},
    {"checkpoint.keep_best", el_field_flag, AT(checkpoint.keep_best), .fallback = "true"},
    {"metrics.log_every_steps", el_field_integer, AT(metrics.log_every_steps), "10", .max = 1e12},
    {"metrics.csv", el_field_flag, AT(metrics.csv), .fallback = "true"},
    {"metrics.tensorboard", el_field_flag, AT(metrics.tensorboard), .fallback = "true"},
};
const size_t el_job_file_key_count = EL_COUNT(el_job_file_keys);
_Static_assert(EL_COUNT(el_job_file_keys) <= EL_JOB_FILE_KEYS_LIMIT,
               "callers size arrays by the limit");

static const struct {
    const char *key;
    const char *owners[2]; /* the optimizers or schedules that it is for */
} specialists[] = {
    {"optimizer.momentum", {"sgd"}},
    {"optimizer.nesterov", {"sgd"}},
    {"optimizer.betas", {"adamw"}},
    {"optimizer.eps", {"adamw"}},
    {"schedule.step_size", {"step"}},
    {"schedule.milestones", {"multistep"}},
    {"schedule.gamma", {"step", "multistep"}},
    {"schedule.min_lr", {"cosine"}},
};

static const char *owner_of(const el_job_file *job, const char *key)
{
    return el_starts_with(key, "optimizer.") ? job->optimizer.name : job->schedule.name;
}

bool el_job_file_key_applies(const el_job_file *job, const char *key)
{
    for (size_t i = 0; i < EL_COUNT(specialists); i++) {
        const char *const *owners = specialists[i].owners;
        if (el_same(specialists[i].key, key))
            return el_same(owners[0], owner_of(job, key)) ||
                   (owners[1] && el_same(owners[1], owner_of(job, key)));
    }
    return true;
}

static bool is_given(const el_job_file *job, const char *key)
{
    return json_object_get(job->given, key) != NULL;
}

static el_status check_schedule(const el_job_file *job, el_error *err)
{
    static const char *const needed[] = {"schedule.step_size", "schedule.milestones"};
    for (size_t i = 0; i < EL_COUNT(needed); i++)
        if (el_job_file_key_applies(job, needed[i]) && !is_given(job, needed[i]))
            return el_fail(err, EL_INVALID, "the %s schedule needs %s", job->schedule.name,
                           needed[i]);
    if (job->schedule.warmup_epochs > 0 && job->schedule.warmup_steps > 0)
        return el_fail(err, EL_INVALID,
                       "give schedule.warmup_epochs or schedule.warmup_steps, not both");
    return EL_OK;
}

el_status el_job_file_keys_settle(el_job_file *job, el_error *err)
{
    if (job->model.layers && job->model.name[0] == '\0')
        el_copy(job->model.name, sizeof job->model.name, "custom");
    if (job->model.name[0] == '\0') return el_fail(err, EL_INVALID, "model.name is required");
    if (job->data.path.text[0] == '\0') return el_fail(err, EL_INVALID, "data.path is required");
    job->data.no_test_set = json_is_false(json_object_get(job->given, "data.test_dir"));
    if (job->data.no_test_set && is_given(job, "data.test_labels"))
        return el_fail(err, EL_INVALID,
                       "data.test_labels names a test set, but data.test_dir is false");
    for (size_t i = 0; i < EL_COUNT(specialists); i++) {
        const char *key = specialists[i].key;
        const json_t *value = json_object_get(job->given, key);
        bool is_off =
            json_is_false(value) || (json_is_number(value) && json_number_value(value) == 0);
        if (value && !is_off && !el_job_file_key_applies(job, key))
            return el_fail(err, EL_INVALID,
                           "%s is for %s, not for %s; remove it, or set it to null", key,
                           specialists[i].owners[0], owner_of(job, key));
    }
    if (job->optimizer.nesterov && job->optimizer.momentum == 0)
        return el_fail(err, EL_INVALID, "optimizer.nesterov needs an optimizer.momentum above 0");
    if (el_same(job->optimizer.name, "adamw")) {
        if (!is_given(job, "optimizer.lr")) job->optimizer.lr = 0.001;
        if (!is_given(job, "optimizer.weight_decay")) job->optimizer.weight_decay = 0.01;
    }
    job->batch.micro = EL_MIN(job->batch.micro, job->batch.global);
    return check_schedule(job, err);
}
