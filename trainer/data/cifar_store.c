/* CIFAR-10 and CIFAR-100, in any of the four folders that their archives unpack to. */
#include <stdlib.h>
#include <string.h>

#include "common/base/machine.h"
#include "common/base/text.h"
#include "trainer/data/cifar_file.h"
#include "trainer/data/resident.h"

enum { MOST_FILES = 5 };

typedef struct {
    const char *folder;
    el_cifar_kind kind;
    const char *files[EL_SPLITS][MOST_FILES + 1];
} edition;

static const edition editions[] = {
    {"cifar-10-batches-bin",
     {10, false},
     {{"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
       "data_batch_5.bin"},
      {"test_batch.bin"}}},
    {"cifar-10-batches-py",
     {10, true},
     {{"data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5"},
      {"test_batch"}}},
    {"cifar-100-binary", {100, false}, {{"train.bin"}, {"test.bin"}}},
    {"cifar-100-python", {100, true}, {{"train"}, {"test"}}},
};

typedef struct {
    el_resident resident;
    const edition *edition;
    el_path folder;
    el_cifar_file files[EL_SPLITS][MOST_FILES];
} cifar_state;

/* An image folder has a "train" too, but there it is a folder. */
static bool has_a_file(const char *folder, const edition *of)
{
    for (size_t split = 0; split < EL_SPLITS; split++) {
        el_path path;
        el_error ignored;
        if (el_path_join(&path, folder, of->files[split][0], &ignored) == EL_OK &&
            el_exists(path.text) && !el_is_folder(path.text))
            return true;
    }
    return false;
}

static bool locate(const char *path, const edition *of, el_path *out)
{
    el_error ignored;
    if (has_a_file(path, of)) return el_copy(out->text, sizeof out->text, path);
    return el_path_join(out, path, of->folder, &ignored) == EL_OK && el_is_folder(out->text);
}

static bool detect(const char *folder)
{
    el_path ignored;
    for (size_t i = 0; i < EL_COUNT(editions); i++)
        if (locate(folder, &editions[i], &ignored)) return true;
    return false;
}

static el_status choose_edition(cifar_state *self, const char *path, el_error *err)
{
    for (const edition *next = editions; next < editions + EL_COUNT(editions); next++) {
        el_path folder;
        if (!locate(path, next, &folder)) continue;
        if (!self->edition) {
            self->edition = next;
            self->folder = folder;
        } else if (next->kind.classes != self->edition->kind.classes) {
            return el_fail(err, EL_INVALID,
                           "%s holds both CIFAR-10 and CIFAR-100; let data.path name %s or %s",
                           path, self->edition->folder, next->folder);
        }
    }
    if (self->edition) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "%s: there is no %s, %s, %s or %s in it, nor their files; if it holds the "
                   "archive, unpack that",
                   path, editions[0].folder, editions[1].folder, editions[2].folder,
                   editions[3].folder);
}

/* Surveys a file, or given `pixels`, reads `count` images of one that has been surveyed. */
static el_status visit(cifar_state *self, size_t split, size_t number, uint8_t *pixels,
                       size_t count, el_error *err)
{
    el_path path;
    EL_TRY(el_path_join(&path, self->folder.text, self->edition->files[split][number], err));
    el_cifar_file *file = &self->files[split][number];
    el_input *input = NULL;
    el_status status = el_input_open(path.text, &input, err);
    if (status == EL_OK)
        status = pixels ? el_cifar_read(input, file, count, pixels, err)
                        : el_cifar_scan(input, self->edition->kind, file, err);
    el_input_close(input);
    if (status == EL_OK) return EL_OK;
    el_error_prefix(err, "%s", path.text);
    if (status != EL_NOMEM) err->status = EL_INVALID;
    return err->status;
}

static bool has_two_classes(const el_cifar_file *files, size_t samples)
{
    for (const el_cifar_file *file = files; samples > 0; file++) {
        size_t count = EL_MIN(file->count, samples);
        if (el_labels_vary(file->labels, count, files->labels[0])) return true;
        samples -= count;
    }
    return false;
}

static el_status open_store(el_sample_store *store, el_error *err)
{
    cifar_state *self = store->state = calloc(1, sizeof *self);
    if (!self) return el_fail_nomem(err, "opening the data");
    EL_TRY(choose_edition(self, store->config->path.text, err));
    for (size_t split = 0; split < el_sample_store_splits(store); split++) {
        size_t count = 0;
        for (size_t i = 0; self->edition->files[split][i]; i++) {
            EL_TRY(visit(self, split, i, NULL, 0, err));
            count += self->files[split][i].count;
        }
        store->samples[split] = el_sample_store_limited(store, (el_split)split, count);
    }
    store->has_two_classes =
        has_two_classes(self->files[EL_TRAIN_SET], store->samples[EL_TRAIN_SET]);
    store->classes = self->edition->kind.classes;
    store->shape = (el_image_shape){EL_RGB, EL_CIFAR_SIDE, EL_CIFAR_SIDE};
    store->memory_bytes = el_resident_bytes(store);
    return EL_OK;
}

static el_status load(el_sample_store *store, el_error *err)
{
    cifar_state *self = store->state;
    for (size_t split = 0; split < el_sample_store_splits(store); split++) {
        size_t samples = store->samples[split];
        uint8_t *pixels = self->resident.pixels[split] =
            el_allocate_lazily(samples * EL_CIFAR_IMAGE_BYTES);
        uint8_t *labels = self->resident.labels[split] = malloc(samples);
        if (!pixels || !labels) return el_fail_nomem(err, "loading the data");
        for (size_t i = 0, done = 0; done < samples; i++) {
            size_t count = EL_MIN(self->files[split][i].count, samples - done);
            EL_TRY(visit(self, split, i, pixels + done * EL_CIFAR_IMAGE_BYTES, count, err));
            memcpy(labels + done, self->files[split][i].labels, count);
            done += count;
        }
    }
    store->digest = el_resident_digest(store);
    return EL_OK;
}

static void close_store(el_sample_store *store)
{
    cifar_state *self = store->state;
    for (size_t split = 0; self && split < EL_SPLITS; split++)
        for (size_t i = 0; i < MOST_FILES; i++)
            free(self->files[split][i].labels);
    el_resident_close(store);
}

const el_sample_store_ops el_cifar_store = {
    "cifar", detect, open_store, load, el_resident_read, el_resident_name_sample, close_store};
