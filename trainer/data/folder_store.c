/* An image folder: a file for each image, which is read and decoded whenever needed. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "trainer/data/decode.h"
#include "trainer/data/image_sets.h"
#include "trainer/data/parallel_visit.h"
#include "trainer/data/sample_store.h"

enum { FILES_IN_DIGEST = 32 };

static bool detect(const char *folder)
{
    el_name_list folders = {0};
    el_error ignored;
    /* If it cannot be listed, opening it will say why. */
    bool found = el_list_folders(folder, &folders, &ignored) != EL_OK || folders.count > 0;
    el_name_list_deinit(&folders);
    return found;
}

/* The middle of each of `kept` equal stretches. */
static size_t spread(size_t index, size_t kept, size_t count)
{
    return (size_t)(((double)index + 0.5) * (double)count / (double)kept);
}

/* Files are sorted by class, so the first so many would leave most classes out. */
static void thin_out(el_name_list *files, size_t kept)
{
    for (size_t i = 0; kept < files->count && i < kept; i++)
        files->items[i] = files->items[spread(i, kept, files->count)];
    files->count = kept;
}

static el_status open_store(el_sample_store *store, el_error *err)
{
    el_image_sets *self = store->state = calloc(1, sizeof *self);
    if (!self) return el_fail_nomem(err, "opening the data");
    EL_TRY(el_image_sets_list(self, store->config, err));
    for (size_t split = 0; split < EL_SPLITS; split++) {
        el_listing *listing = &self->listings[split];
        store->memory_bytes +=
            el_name_list_bytes(&listing->files) + el_name_list_bytes(&listing->folders);
        store->samples[split] =
            el_sample_store_limited(store, (el_split)split, listing->files.count);
        thin_out(&listing->files, store->samples[split]);
    }
    const el_listing *train = &self->listings[EL_TRAIN_SET];
    store->has_two_classes =
        el_listing_label(train, 0) != el_listing_label(train, train->files.count - 1);
    store->classes = self->classes.names.count;
    store->class_names = self->classes.texts;
    store->shape = (el_image_shape){.channels = EL_RGB};
    return EL_OK;
}

typedef struct {
    uint8_t *bytes; /* free them, even after a failure */
    size_t count;
} contents;

static el_status read_open_file(int fd, contents *out, el_error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0) return el_fail_errno(err, EL_IO, "cannot read it");
    if (!S_ISREG(info.st_mode)) return el_fail(err, EL_IO, "it is no longer a regular file");
    if (info.st_size > EL_IMAGE_FILE_LIMIT_BYTES)
        return el_fail(err, EL_DAMAGED, "it is larger than %d MiB",
                       EL_IMAGE_FILE_LIMIT_BYTES >> 20);
    size_t size = (size_t)info.st_size;
    out->bytes = malloc(size + 1);
    if (!out->bytes) return el_fail_nomem(err, "reading it");
    while (out->count < size) {
        ssize_t got = read(fd, out->bytes + out->count, size - out->count);
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return el_fail_errno(err, EL_IO, "cannot read it");
        if (got == 0) return el_fail(err, EL_IO, "it shrank while it was being read");
        out->count += (size_t)got;
    }
    return EL_OK;
}

/* A dead link is bad for every rank, as the digest shows that they all listed it so. */
static el_status read_file(const el_listing *listing, size_t index, contents *out, el_error *err)
{
    el_path path;
    EL_TRY(el_listing_path(listing, index, &path, err));
    if (listing->files.items[index].flag)
        return el_fail(err, EL_DAMAGED, "it is a link that leads nowhere, or not a regular file");
    int fd = open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return el_fail_errno(err, errno == EACCES ? EL_INVALID : EL_IO, "cannot open it");
    el_status status = read_open_file(fd, out, err);
    el_close(&fd);
    return status;
}

static void name_file(const el_listing *listing, size_t index, el_path *out)
{
    el_error ignored;
    if (el_listing_path(listing, index, out, &ignored) != EL_OK)
        el_copy(out->text, sizeof out->text, el_name_list_at(&listing->files, index));
}

static void name_sample(const el_sample_store *store, el_split split, size_t index, el_path *out)
{
    name_file(&((const el_image_sets *)store->state)->listings[split], index, out);
}

static el_status blame_file(const el_listing *listing, size_t index, el_error *err)
{
    el_path path;
    name_file(listing, index, &path);
    el_error_prefix(err, "%s", path.text);
    return err->status;
}

static el_status decode_file(const el_listing *listing, size_t index, const el_crop_hint *hint,
                             el_image *image, el_error *err)
{
    contents file = {0};
    el_status status = read_file(listing, index, &file, err);
    if (status == EL_OK) status = el_decode(image, file.bytes, file.count, hint, err);
    free(file.bytes);
    return status;
}

static el_crop first_pixel(const void *user, el_image_shape shape)
{
    (void)user, (void)shape;
    return (el_crop){0, 0, 1, 1};
}

/* At a class's first file, looks for a good image in the class. Without one, the next class would
 * take the place of all its samples. */
static el_status check_class(const void *user, size_t first, uint64_t *sum, el_error *err)
{
    (void)sum;
    const el_image_sets *self = user;
    const el_listing *listing = &self->listings[EL_TRAIN_SET];
    uint32_t label = el_listing_label(listing, first);
    if (first > 0 && el_listing_label(listing, first - 1) == label) return EL_OK;
    size_t index = first;
    for (; index < listing->files.count && el_listing_label(listing, index) == label; index++) {
        el_image image = {0};
        el_status status =
            decode_file(listing, index, &(el_crop_hint){first_pixel, NULL}, &image, err);
        el_image_deinit(&image);
        if (status != EL_DAMAGED) return status == EL_OK ? EL_OK : blame_file(listing, index, err);
    }
    (void)blame_file(listing, index - 1, err);
    el_error_prefix(err, "every training image of the class \"%.200s\" is bad",
                    self->classes.texts[label]);
    return err->status = EL_INVALID;
}

static uint64_t hash_text(const char *text, uint64_t digest)
{
    return XXH3_64bits_withSeed(text, strlen(text), digest);
}

/* To read every file would take hours. A few tell apart copies that were resized or encoded anew.
 */
static el_status hash_some_files(const el_listing *listing, uint64_t *digest, el_error *err)
{
    size_t few = EL_MIN(listing->files.count, FILES_IN_DIGEST);
    for (size_t i = 0; i < few; i++) {
        size_t index = spread(i, few, listing->files.count);
        contents file = {0};
        el_status status = read_file(listing, index, &file, err);
        if (status == EL_OK) *digest = XXH3_64bits_withSeed(file.bytes, file.count, *digest);
        free(file.bytes);
        if (status != EL_OK && status != EL_DAMAGED) return blame_file(listing, index, err);
    }
    return EL_OK;
}

/* Checkpoints hold this hash, so it must never change. A labels file's paths count only by their
 * last part, since they may be absolute. */
static el_status find_digest(const el_image_sets *self, uint64_t *out, el_error *err)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < self->classes.names.count; i++)
        digest = hash_text(el_name_list_at(&self->classes.names, i), digest);
    for (size_t split = 0; split < EL_SPLITS; split++) {
        const el_listing *listing = &self->listings[split];
        for (size_t i = 0; i < listing->files.count; i++) {
            const el_name *file = &listing->files.items[i];
            const char *name = el_path_name(el_name_list_at(&listing->files, i));
            digest = hash_text(el_name_list_at(&listing->folders, file->tag), digest);
            digest = hash_text(name, digest + file->flag);
        }
        EL_TRY(hash_some_files(listing, &digest, err));
    }
    *out = digest;
    return EL_OK;
}

/* Each term depends on the file's place, so the order of adding does not matter. */
static el_status add_label_and_size(const void *user, size_t index, uint64_t *sum, el_error *err)
{
    const el_listing *listing = user;
    el_path path;
    struct stat info = {0};
    EL_TRY(el_listing_path(listing, index, &path, err));
    if (!listing->files.items[index].flag && stat(path.text, &info) != 0)
        return el_fail_errno(err, errno == EACCES ? EL_INVALID : EL_IO, "%s", path.text);
    *sum += el_random(el_random(index, el_listing_label(listing, index)), (uint64_t)info.st_size);
    return EL_OK;
}

static el_status load(el_sample_store *store, el_error *err)
{
    const el_image_sets *self = store->state;
    const el_data_config *config = store->config;
    EL_TRY(find_digest(self, &store->digest, err));
    if (config->test_only) return EL_OK;
    uint64_t hash = store->digest;
    for (size_t split = 0; split < EL_SPLITS; split++) {
        hash = el_random_mix(hash);
        EL_TRY(el_parallel_visit(add_label_and_size, &self->listings[split], store->samples[split],
                                 &hash, err));
    }
    store->fingerprint = hash;
    uint64_t unused = 0;
    EL_TRY(el_parallel_visit(check_class, self, store->samples[EL_TRAIN_SET], &unused, err));
    if (store->samples[EL_TEST_SET] == 0 && !config->no_test_set)
        el_warn(
            "%s has no test set, so nothing is evaluated; data.test_dir can name one, or be false",
            config->path.text);
    return EL_OK;
}

static el_status read_sample(const el_sample_store *store, el_split split, size_t index,
                             const el_crop_hint *hint, el_image *image, int32_t *label,
                             el_error *err)
{
    const el_listing *listing = &((const el_image_sets *)store->state)->listings[split];
    *label = (int32_t)el_listing_label(listing, index);
    return decode_file(listing, index, hint, image, err);
}

static void close_store(el_sample_store *store)
{
    if (store->state) el_image_sets_deinit(store->state);
    free(store->state);
}

const el_sample_store_ops el_folder_store = {"image-folder", detect,      open_store, load,
                                             read_sample,    name_sample, close_store};
