#include "trainer/data/dataset.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/data/bad_samples.h"
#include "trainer/data/sample_store.h"

enum { READ_ATTEMPTS = 5, FIRST_PAUSE_MS = 50 };

/* In the order of detection: any folder with folders in it could be an image folder. */
static const el_sample_store_ops *const formats[] = {&el_idx_store, &el_cifar_store,
                                                     &el_folder_store};

struct el_dataset {
    const el_data_config *config;
    const el_sample_store_ops *ops;
    el_sample_store store;
    el_dataset_info info;
    el_bad_samples *bad_samples; /* NULL until it is loaded */
};

static el_status choose_format(el_dataset *dataset, el_error *err)
{
    const el_data_config *config = dataset->config;
    const char *path = config->path.text;
    if (el_exists(path) && !el_is_folder(path))
        return el_fail(err, EL_INVALID, "data.path: %s is a file; give the folder that holds it",
                       path);
    if (access(path, X_OK) != 0) return el_fail_errno(err, EL_INVALID, "data.path: %s", path);

    const char *name = config->format;
    if (*config->parts[EL_TRAIN_SET].text || *config->parts[EL_TEST_SET].text ||
        *config->labels[EL_TRAIN_SET].text || *config->labels[EL_TEST_SET].text) {
        if (name && !el_same(name, el_folder_store.name))
            return el_fail(
                err, EL_INVALID,
                "data.train_dir, data.test_dir and labels files are for image folders, but "
                "data.format is \"%s\"",
                name);
        name = el_folder_store.name;
    }
    for (size_t i = 0; i < EL_COUNT(formats); i++) {
        if (name ? !el_same(name, formats[i]->name) : !formats[i]->detect(path)) continue;
        dataset->ops = formats[i];
        return EL_OK;
    }
    return el_fail(err, EL_INVALID,
                   "data.path: %s holds no IDX files, no CIFAR files and no folders of images; if "
                   "it holds an archive, unpack that, and if it holds images, name a file of their "
                   "paths and classes as data.train_labels",
                   path);
}

static el_status check_model(const el_dataset *dataset, el_error *err)
{
    const el_data_config *config = dataset->config;
    const el_sample_store *store = &dataset->store;
    if (config->classes != 0 && config->classes < store->classes)
        return el_fail(err, EL_INVALID, "model.classes is %" PRIu64 ", but %s has %zu classes",
                       config->classes, config->path.text, store->classes);
    if (store->shape.channels == EL_RGB && config->channels > 1 && config->channels != EL_RGB)
        return el_fail(err, EL_INVALID,
                       "model.channels is %" PRIu64 ", but colour images give 3, or 1 as grey",
                       config->channels);
    return EL_OK;
}

static el_status find_input_shape(el_dataset *dataset, el_error *err)
{
    static const char *const keys[EL_SPLITS] = {"data.train_transforms", "data.test_transforms"};
    el_image_shape stored = dataset->store.shape;
    if (dataset->config->channels != 0) stored.channels = dataset->config->channels;
    el_image_shape *train = &dataset->info.shape;
    for (size_t split = 0; split < EL_SPLITS && dataset->store.samples[split] > 0; split++) {
        el_image_shape shape;
        if (el_transforms_shape(&dataset->config->transforms[split], stored, &shape, err) !=
            EL_OK) {
            el_error_prefix(err, "%s", keys[split]);
            return err->status;
        }
        if (split == EL_TRAIN_SET) *train = shape;
        if (shape.height != train->height || shape.width != train->width)
            return el_fail(err, EL_INVALID, "%s makes images of %zux%zu, but %s makes %zux%zu",
                           keys[EL_TRAIN_SET], train->height, train->width, keys[EL_TEST_SET],
                           shape.height, shape.width);
    }
    return EL_OK;
}

static el_status blame_settings(const el_data_config *config, el_status status, el_error *err)
{
    if (status != EL_OK) el_error_prefix(err, "%s", config->origin);
    return status;
}

static el_status inspect(el_dataset *dataset, el_error *err)
{
    const el_data_config *config = dataset->config;
    el_sample_store *store = &dataset->store;
    EL_TRY(blame_settings(config, choose_format(dataset, err), err));
    EL_TRY(dataset->ops->open(store, err));
    dataset->info = (el_dataset_info){
        .format = dataset->ops->name,
        .samples = {store->samples[EL_TRAIN_SET], store->samples[EL_TEST_SET]},
        .classes = EL_MAX(config->classes, store->classes),
        .class_names = store->class_names,
        .class_name_count = store->class_names ? store->classes : 0,
        .decodes = store->shape.height == 0,
        .memory_bytes = store->memory_bytes,
    };
    EL_TRY(blame_settings(config, check_model(dataset, err), err));
    return blame_settings(config, find_input_shape(dataset, err), err);
}

el_status el_dataset_open(const el_data_config *config, el_dataset **out, el_error *err)
{
    el_dataset *dataset = calloc(1, sizeof *dataset);
    if (!dataset) return el_fail_nomem(err, "opening the data");
    dataset->config = dataset->store.config = config;
    el_status status = inspect(dataset, err);
    if (status != EL_OK) {
        el_dataset_close(dataset);
        return status;
    }
    *out = dataset;
    return EL_OK;
}

void el_dataset_close(el_dataset *dataset)
{
    if (!dataset) return;
    el_bad_samples_destroy(dataset->bad_samples);
    if (dataset->ops) dataset->ops->close(&dataset->store);
    free(dataset);
}

const el_dataset_info *el_dataset_describe(const el_dataset *dataset)
{
    return &dataset->info;
}

el_status el_dataset_check_classes(const el_dataset *dataset, el_error *err)
{
    const el_data_config *config = dataset->config;
    const el_sample_store *store = &dataset->store;
    uint64_t limit = config->limit[EL_TRAIN_SET];
    /* To learn a single sample by heart is a common check of a model. */
    if (store->has_two_classes || (limit == 1 && store->classes > 1)) return EL_OK;
    if (store->class_names && store->classes == 1)
        return el_fail(err, EL_INVALID,
                       "the training set in %s has only one class, \"%.200s\"; let data.path or "
                       "data.train_dir name the folder that holds a folder for each class, or name "
                       "a file of paths and classes as data.train_labels",
                       config->path.text, store->class_names[0]);
    return el_fail(err, EL_INVALID, "the training samples in %s are all of one class%s",
                   config->path.text,
                   limit == store->samples[EL_TRAIN_SET] ? "; raise data.train_limit" : "");
}

el_status el_dataset_load(el_dataset *dataset, el_error *err)
{
    el_dataset_info *info = &dataset->info;
    EL_ASSERT(!dataset->bad_samples);
    EL_TRY(dataset->ops->load(&dataset->store, err));
    info->digest = dataset->store.digest;
    info->fingerprint = dataset->store.fingerprint;
    return el_bad_samples_create(dataset->config->bad_image_notes.text, info->digest,
                                 info->samples[EL_TRAIN_SET] + info->samples[EL_TEST_SET],
                                 &dataset->bad_samples, err);
}

typedef struct {
    const el_transforms *transforms;
    uint64_t key;
} recipe;

static el_crop part_used(const void *user, el_image_shape shape)
{
    const recipe *self = user;
    return el_transforms_source(self->transforms, shape, self->key);
}

bool el_dataset_keeps_bytes(const el_dataset *dataset, el_norm out[EL_SPLITS])
{
    for (size_t split = 0; split < EL_SPLITS; split++)
        if (dataset->info.samples[split] > 0 &&
            !el_transforms_keep_bytes(&dataset->config->transforms[split],
                                      dataset->info.shape.channels, &out[split]))
            return false;
    return true;
}

el_status el_dataset_try(const el_dataset *dataset, el_sample sample, void *image, int32_t *label,
                         el_error *err)
{
    const el_dataset_info *info = &dataset->info;
    EL_ASSERT(dataset->bad_samples && sample.index < info->samples[sample.split]);
    el_image stored = {0};
    const el_transforms *transforms = &dataset->config->transforms[sample.split];
    const el_crop_hint hint = {part_used, &(recipe){transforms, sample.key}};
    /* The conversion to grey reads every pixel. */
    bool in_colour = info->shape.channels >= EL_RGB;
    el_status status = dataset->ops->read(&dataset->store, sample.split, sample.index,
                                          in_colour ? &hint : NULL, &stored, label, err);
    if (status == EL_OK && stored.shape.channels > info->shape.channels)
        status = el_image_make_grey(&stored, err);
    if (status == EL_OK)
        status = sample.as_bytes ? el_transforms_apply_to_bytes(transforms, image, info->shape,
                                                                &stored, sample.key, err)
                                 : el_transforms_apply(transforms, image, info->shape, &stored,
                                                       sample.key, err);
    el_image_deinit(&stored);
    if (status == EL_OK) return EL_OK;
    el_path name;
    dataset->ops->name_sample(&dataset->store, sample.split, sample.index, &name);
    el_error_prefix(err, "%s", name.text);
    return status;
}

/* A network file system's errors often pass. */
static el_status read_with_retries(const el_dataset *dataset, el_sample sample, void *image,
                                   int32_t *label, el_error *err)
{
    el_status status = el_dataset_try(dataset, sample, image, label, err);
    for (int retry = 0; status == EL_IO && retry < READ_ATTEMPTS - 1; retry++) {
        el_sleep_seconds((FIRST_PAUSE_MS << retry) / 1000.0);
        status = el_dataset_try(dataset, sample, image, label, err);
    }
    return status;
}

/* The bad_samples numbers the test set's samples after the training set's. */
typedef struct {
    const el_dataset *dataset;
    void *scratch;
    bool as_bytes;
} retrial;

static bool is_repaired(void *user, size_t number)
{
    const retrial *self = user;
    size_t train = self->dataset->info.samples[EL_TRAIN_SET];
    el_sample sample = number < train ? (el_sample){EL_TRAIN_SET, number, 0, self->as_bytes}
                                      : (el_sample){EL_TEST_SET, number - train, 0, self->as_bytes};
    int32_t label;
    el_error ignored;
    return el_dataset_try(self->dataset, sample, self->scratch, &label, &ignored) == EL_OK;
}

/* `err` comes in saying what is wrong with the sample. */
static el_status pass_over(const el_dataset *dataset, el_sample sample, void *scratch,
                           el_error *err)
{
    const el_data_config *config = dataset->config;
    size_t before = sample.split == EL_TEST_SET ? dataset->info.samples[EL_TRAIN_SET] : 0;
    bool is_new = el_bad_samples_note(dataset->bad_samples, before + sample.index, err->message);
    size_t count = el_bad_samples_count(dataset->bad_samples, NULL, NULL);
    /* The notes outlive a run, so some may be of files that the user has repaired since. */
    if (count > config->bad_image_limit)
        count = el_bad_samples_count(dataset->bad_samples, is_repaired,
                                     &(retrial){dataset, scratch, sample.as_bytes});
    if (count <= config->bad_image_limit) {
        if (is_new) el_warn("passing over %s", err->message);
        return EL_OK;
    }
    el_append(err->message, sizeof err->message,
              "; that makes %zu bad image%s, and data.max_bad_images is %" PRIu64, count,
              el_plural(count), config->bad_image_limit);
    if (*config->bad_image_notes.text)
        el_append(err->message, sizeof err->message, "; %s names each",
                  config->bad_image_notes.text);
    return err->status = EL_INVALID;
}

el_status el_dataset_sample(const el_dataset *dataset, el_sample sample, void *image,
                            int32_t *label, el_error *err)
{
    size_t samples = dataset->info.samples[sample.split];
    for (size_t tried = 0; tried < samples; tried++) {
        el_status status = read_with_retries(dataset, sample, image, label, err);
        if (status != EL_DAMAGED) return status;
        EL_TRY(pass_over(dataset, sample, image, err));
        if (sample.split == EL_TEST_SET) {
            *label = EL_LEFT_OUT;
            return EL_OK;
        }
        sample.index = (sample.index + 1) % samples;
    }
    return el_fail(err, EL_INVALID, "%s: every training image is bad", dataset->config->path.text);
}
