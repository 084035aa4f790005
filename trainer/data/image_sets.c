#include "trainer/data/image_sets.h"

#include <inttypes.h>

#include "common/base/fault_point.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/data/labelled.h"

/* A data set may come with a few pictures about itself. */
enum { LOOSE_LIMIT = 5 };

typedef struct {
    const el_data_config *config;
    el_classes *classes; /* empty until the first set is listed, unless a checkpoint gives them */
    char classes_from[PATH_MAX];
    bool checked_loose[EL_SPLITS];
} lister;

static bool has_classes(const lister *self)
{
    return self->classes->names.count > 0;
}

static const char *remedy(el_split split)
{
    return split == EL_TRAIN_SET
               ? "give each class a folder, or name a file of paths and classes as "
                 "data.train_labels; unpack any archives first"
               : "give each class a folder, name a file of paths and classes as data.test_labels, "
                 "or set data.test_dir to another folder or to false";
}

/* Labels go by name, so a class that the test set lacks shifts none. */
static el_status add_class_folders(lister *self, el_split split, const el_name_list *folders,
                                   el_listing *listing, el_error *err)
{
    const char *root = listing->root.text;
    bool gives_classes = !has_classes(self);
    if (folders->count == 0)
        return el_fail(err, EL_INVALID, "%s has no folders in it, and no labels file was found; %s",
                       root, remedy(split));
    if (gives_classes && el_classes_from_names(self->classes, folders, err) != EL_OK) {
        el_error_prefix(err, "%s", root);
        return err->status;
    }
    if (gives_classes) (void)el_fault_point(EL_POINT_DATA_LISTING);
    for (size_t i = 0; i < folders->count; i++) {
        const char *name = el_name_list_at(folders, i);
        uint32_t label = (uint32_t)i;
        bool known = gives_classes || el_classes_find(self->classes, name, &label);
        size_t before = listing->files.count;
        EL_TRY(el_listing_add_class(listing, name, label, err));
        if (gives_classes && listing->files.count == before)
            return el_fail(err, EL_INVALID,
                           "%s/%s is taken for a class, but has no files that end in .jpg, .jpeg, "
                           ".png, .webp, .bmp, .tif, .tiff, .ppm, .pgm or .pbm",
                           root, name);
        if (!known && listing->files.count > before)
            return el_fail(err, EL_INVALID,
                           "%s has the class \"%s\", which %s lacks; move it away, %s", root, name,
                           self->classes_from, remedy(split));
    }
    if (listing->files.count > 0) return EL_OK;
    return el_fail(err, EL_INVALID, "%s has no images in its folders", root);
}

/* As when sorting a set into folders was cut short. */
static el_status check_loose(lister *self, el_split split, const el_listing *listing, el_error *err)
{
    if (self->checked_loose[split]) return EL_OK;
    self->checked_loose[split] = true;
    el_name_list loose = {0};
    el_status status = el_listing_find_loose(listing, &loose, err);
    const char *first = NULL;
    size_t count = 0;
    for (size_t i = 0; status == EL_OK && i < loose.count; i++)
        if (!loose.items[i].flag && count++ == 0) first = el_name_list_at(&loose, i);
    if (count > LOOSE_LIMIT)
        status =
            el_fail(err, EL_INVALID,
                    "%s has %zu images beside its class folders, such as %s, which would be "
                    "left out; move them into their classes or away, or name a file of paths "
                    "and classes as data.%s_labels",
                    listing->root.text, count, first, split == EL_TRAIN_SET ? "train" : "test");
    else if (count > 0)
        el_warn("%s: leaving out %zu image%s beside the class folders, such as %s",
                listing->root.text, count, el_plural(count), first);
    el_name_list_deinit(&loose);
    return status;
}

static el_status list_folders(lister *self, el_split split, const el_split_paths *part,
                              el_listing *out, el_error *err)
{
    el_name_list folders = {0};
    out->root = part->folder;
    el_status status = el_list_folders(out->root.text, &folders, err);
    if (status == EL_OK) status = add_class_folders(self, split, &folders, out, err);
    el_name_list_deinit(&folders);
    return status == EL_OK ? check_loose(self, split, out, err) : status;
}

static el_status add_labelled(lister *self, el_split split, const el_split_paths *part,
                              el_labels *labels, el_listing *out, el_error *err)
{
    if (!has_classes(self)) EL_TRY(el_classes_from_column(self->classes, &labels->classes, err));
    for (size_t i = 0; i < labels->files.count; i++) {
        const char *name = el_name_list_at(&labels->classes, i);
        if (!el_classes_find(self->classes, name, &labels->classes.items[i].tag))
            return el_fail(err, EL_INVALID,
                           "line %" PRIu32 " has the class \"%.200s\", which %s lacks; its classes "
                           "have names such as \"%.200s\"",
                           labels->files.items[i].tag, name, self->classes_from,
                           self->classes->texts[0]);
    }
    return el_labelled_list(self->config, split, part, labels, self->classes, out, err);
}

static el_status list_labelled(lister *self, el_split split, const el_split_paths *part,
                               el_listing *out, el_error *err)
{
    el_labels labels = {0};
    el_status status = el_labels_read(&labels, part->labels.text, err);
    if (status == EL_OK) {
        status = add_labelled(self, split, part, &labels, out, err);
        if (status != EL_OK) el_error_prefix(err, "%s", part->labels.text);
    }
    el_labels_deinit(&labels);
    return status;
}

static const char *name_of(const el_split_paths *part)
{
    return *part->labels.text ? part->labels.text : part->folder.text;
}

static el_status list(lister *self, el_split split, const el_split_paths *part, el_listing *out,
                      el_error *err)
{
    if (!*name_of(part)) return EL_OK;
    if (!has_classes(self)) el_copy(self->classes_from, sizeof self->classes_from, name_of(part));
    return (*part->labels.text ? list_labelled : list_folders)(self, split, part, out, err);
}

/* Weights that come without class names are scored by the order of the data's own, which is wrong
 * if it lacks some. Only our checkpoint, with a training set, is likely to have been trained so. */
static el_status check_order(const lister *self, bool has_training_set, el_error *err)
{
    const el_data_config *config = self->config;
    size_t count = self->classes->names.count;
    if (config->classes <= count || self->classes->numbered ||
        (config->trained_classes && has_training_set))
        return EL_OK;
    return el_fail(err, EL_INVALID,
                   "%s has %zu class%s and the model has %" PRIu64
                   ", whose names the weights do not "
                   "give, so its outputs cannot be matched; let data.train_dir name a folder with "
                   "all classes, or give each image its output's number in data.test_labels",
                   self->classes_from, count, count == 1 ? "" : "es", config->classes);
}

el_status el_image_sets_list(el_image_sets *out, const el_data_config *config, el_error *err)
{
    el_split_paths parts[EL_SPLITS];
    EL_TRY(el_split_paths_find(config, parts, err));
    lister self = {.config = config, .classes = &out->classes, .classes_from = "the checkpoint"};
    if (config->trained_classes && config->trained_classes->count > 0)
        EL_TRY(el_classes_from_names(&out->classes, config->trained_classes, err));
    bool by_order = config->test_only && !has_classes(&self);
    bool has_training_set = *name_of(&parts[EL_TRAIN_SET]);
    el_split first = has_training_set ? EL_TRAIN_SET : EL_TEST_SET;
    EL_TRY(list(&self, first, &parts[first], &out->listings[EL_TRAIN_SET], err));
    EL_TRY(list(&self, EL_TEST_SET, &parts[EL_TEST_SET], &out->listings[EL_TEST_SET], err));
    return by_order ? check_order(&self, has_training_set, err) : EL_OK;
}

void el_image_sets_deinit(el_image_sets *sets)
{
    el_classes_deinit(&sets->classes);
    for (size_t split = 0; split < EL_SPLITS; split++)
        el_listing_deinit(&sets->listings[split]);
}
