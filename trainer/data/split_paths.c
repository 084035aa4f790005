#include "trainer/data/split_paths.h"

#include <string.h>
#include <strings.h>

#include "common/base/text.h"
#include "trainer/data/devkit.h"
#include "trainer/data/listing.h"

/* Where Kaggle's copy of ImageNet has its sets. Its labels lie at the top. */
#define KAGGLE_SETS "ILSVRC/Data/CLS-LOC"

/* The first that exists wins: where there are both, "test" often has no labels. */
static const char *const usual_names[EL_SPLITS][8] = {
    {"train", "training", "ILSVRC2012_img_train"},
    {"val_label", "val", "valid", "validation", "test", "testing", "ILSVRC2012_img_val"}};

/* Tiny ImageNet's, and ImageNet's from Kaggle and from its own site. */
static const char *const usual_labels[] = {
    "val_annotations.txt", "LOC_val_solution.csv", (EL_DEVKIT "/data/" EL_DEVKIT_TRUTH),
    EL_DEVKIT_TRUTH,       (EL_DEVKIT ".tar.gz"),  (EL_DEVKIT ".tar")};

typedef struct {
    const el_data_config *config;
    el_path home; /* where the sets are looked for */
    el_name_list folders;
} search;

const char *el_split_folder_key(el_split split)
{
    return split == EL_TRAIN_SET ? "data.train_dir" : "data.test_dir";
}

static const char *find_usual(const el_name_list *folders, el_split split)
{
    for (const char *const *name = usual_names[split]; *name; name++)
        for (size_t i = 0; i < folders->count; i++)
            if (strcasecmp(el_name_list_at(folders, i), *name) == 0)
                return el_name_list_at(folders, i);
    return NULL;
}

static bool any_has(const el_name_list *folders, const char *word)
{
    for (size_t i = 0; i < folders->count; i++)
        if (strcasestr(el_name_list_at(folders, i), word)) return true;
    return false;
}

/* Folders such as seg_train and seg_test must not pass for two classes. */
static bool seem_to_be_parts(const el_name_list *folders)
{
    return find_usual(folders, EL_TEST_SET) ||
           (folders->count <= 4 && any_has(folders, "train") &&
            (any_has(folders, "test") || any_has(folders, "val")));
}

static el_status place(const el_data_config *config, const char *name, el_path *out, el_error *err)
{
    if (*name != '/' && !el_same(name, ".")) return el_path_join(out, config->path.text, name, err);
    el_copy(out->text, sizeof out->text, *name == '/' ? name : config->path.text);
    return EL_OK;
}

/* What the job names, or else the folder of a usual name; perhaps nothing. */
static el_status find_part(const search *self, el_split split, el_split_paths *out, el_error *err)
{
    const el_data_config *config = self->config;
    const char *folder = config->parts[split].text;
    const char *labels = config->labels[split].text;
    const char *usual = find_usual(&self->folders, split);
    *out = (el_split_paths){0};
    if (*labels) EL_TRY(place(config, labels, &out->labels, err));
    if (!*folder)
        return usual && !*labels ? el_path_join(&out->folder, self->home.text, usual, err) : EL_OK;
    EL_TRY(place(config, folder, &out->folder, err));
    if (el_is_folder(out->folder.text)) return EL_OK;
    return el_fail(err, EL_INVALID, "%s: %s: there is no folder %s", config->origin,
                   el_split_folder_key(split), out->folder.text);
}

static bool is_found(const el_split_paths *part)
{
    return *part->folder.text || *part->labels.text;
}

static el_status find_training_set(const search *self, el_split_paths *out, el_error *err)
{
    const el_data_config *config = self->config;
    EL_TRY(find_part(self, EL_TRAIN_SET, out, err));
    if (is_found(out)) return EL_OK;
    const char *test = config->parts[EL_TEST_SET].text;
    if (seem_to_be_parts(&self->folders) ||
        el_name_list_find(&self->folders, test) < self->folders.count)
        return el_fail(err, EL_INVALID,
                       "%s: there is no folder \"train\" in %s; set data.train_dir, to \".\" if "
                       "its folders are the classes",
                       config->origin, self->home.text);
    out->folder = config->path;
    return EL_OK;
}

/* A set that has been sorted into folders is taken as it is, though its labels file is still there.
 */
static el_status find_usual_labels(const search *self, el_split_paths *part, el_error *err)
{
    el_name_list inner = {0};
    el_status status = el_list_folders(part->folder.text, &inner, err);
    bool sorted = inner.count > (el_name_list_find(&inner, "images") < inner.count);
    el_name_list_deinit(&inner);
    if (status != EL_OK || sorted) return status;

    el_path places[] = {part->folder, part->folder, self->config->path, self->config->path};
    el_path_parent(&places[1], part->folder.text);
    el_path home;
    EL_TRY(el_path_resolve(&home, self->home.text, err));
    if (el_ends_with(home.text, KAGGLE_SETS))
        EL_TRY(el_path_join(&places[3], home.text, "../../..", err));
    for (size_t i = 0; i < EL_COUNT(places); i++) {
        for (size_t j = 0; j < EL_COUNT(usual_labels); j++) {
            EL_TRY(el_path_join(&part->labels, places[i].text, usual_labels[j], err));
            if (el_exists(part->labels.text)) return EL_OK;
        }
    }
    part->labels = (el_path){0};
    return EL_OK;
}

static el_status find_test_set(const search *self, el_split_paths *out, el_error *err)
{
    const el_data_config *config = self->config;
    /* Then a folder of a usual name is one of the classes. */
    bool all_are_classes = el_same(config->parts[EL_TRAIN_SET].text, ".") &&
                           !*config->parts[EL_TEST_SET].text && !*config->labels[EL_TEST_SET].text;
    *out = (el_split_paths){0};
    if (config->no_test_set || all_are_classes) return EL_OK;
    EL_TRY(find_part(self, EL_TEST_SET, out, err));
    return *out->folder.text && !*out->labels.text ? find_usual_labels(self, out, err) : EL_OK;
}

static el_status choose(search *self, el_split_paths out[EL_SPLITS], el_error *err)
{
    const el_data_config *config = self->config;
    EL_TRY(el_path_join(&self->home, config->path.text, KAGGLE_SETS, err));
    if (!el_is_folder(self->home.text)) self->home = config->path;
    EL_TRY(el_list_folders(self->home.text, &self->folders, err));
    EL_TRY(find_test_set(self, &out[EL_TEST_SET], err));
    el_status status = find_training_set(self, &out[EL_TRAIN_SET], err);
    if (!config->test_only || !is_found(&out[EL_TEST_SET])) return status;
    bool classes_known = config->trained_classes && config->trained_classes->count > 0;
    bool only_test_is_named = *config->labels[EL_TEST_SET].text &&
                              !*config->parts[EL_TRAIN_SET].text &&
                              el_same(out[EL_TRAIN_SET].folder.text, config->path.text);
    if (status != EL_OK || classes_known || only_test_is_named)
        out[EL_TRAIN_SET] = (el_split_paths){0};
    return EL_OK;
}

el_status el_split_paths_find(const el_data_config *config, el_split_paths out[EL_SPLITS],
                              el_error *err)
{
    search self = {.config = config};
    el_status status = choose(&self, out, err);
    el_name_list_deinit(&self.folders);
    return status;
}
