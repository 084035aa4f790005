#include "trainer/data/labelled.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/text.h"

enum { ENDING_BYTES = 8 };

typedef struct {
    char ending[ENDING_BYTES]; /* that the name needed; it is tried first for the next one */
    struct stat info;
} image_file;

/* A link that leads nowhere is there too, and later a bad image. */
static el_status try_ending(const char *folder, const char *name, image_file *file, bool *found,
                            el_error *err)
{
    el_path path;
    EL_TRY(el_path_format(&path, err, "%s/%s%s", *name == '/' ? "" : folder, name, file->ending));
    *found = stat(path.text, &file->info) == 0 || lstat(path.text, &file->info) == 0;
    if (!*found && errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG)
        return el_fail_errno(err, errno == EACCES ? EL_INVALID : EL_IO, "%s", path.text);
    *found = *found && !S_ISDIR(file->info.st_mode);
    return EL_OK;
}

static el_status find_image(const char *folder, const char *name, image_file *file, bool *found,
                            el_error *err)
{
    *found = false;
    if (*file->ending && !el_is_image_name(name))
        EL_TRY(try_ending(folder, name, file, found, err));
    if (*found) return EL_OK;
    *file->ending = '\0';
    EL_TRY(try_ending(folder, name, file, found, err));
    if (el_is_image_name(name)) return EL_OK;
    for (size_t i = 0; !*found && el_image_endings[i / 2]; i++) {
        el_copy(file->ending, sizeof file->ending, el_image_endings[i / 2]);
        for (char *letter = file->ending; i % 2 == 1 && *letter; letter++)
            *letter = (char)toupper(*letter);
        EL_TRY(try_ending(folder, name, file, found, err));
    }
    return EL_OK;
}

static el_status add_place(el_name_list *places, const char *folder, el_error *err)
{
    el_path inner;
    EL_TRY(el_name_list_add(places, folder, 0, false, err));
    EL_TRY(el_path_join(&inner, folder, "images", err));
    return el_is_folder(inner.text) ? el_name_list_add(places, inner.text, 0, false, err) : EL_OK;
}

/* The folders at which the file's paths may start. */
static el_status list_places(const el_data_config *config, const el_split_paths *part,
                             el_name_list *out, el_error *err)
{
    if (*part->folder.text) return add_place(out, part->folder.text, err);
    el_path path;
    el_path_parent(&path, part->labels.text);
    EL_TRY(add_place(out, config->path.text, err));
    EL_TRY(add_place(out, path.text, err));
    el_name_list inner = {0};
    el_status status = el_list_folders(config->path.text, &inner, err);
    for (size_t i = 0; status == EL_OK && i < inner.count; i++) {
        status = el_path_join(&path, config->path.text, el_name_list_at(&inner, i), err);
        if (status == EL_OK) status = add_place(out, path.text, err);
    }
    el_name_list_deinit(&inner);
    return status;
}

static el_status not_found(const el_labels *labels, size_t row, const char *folder, el_error *err)
{
    const char *name = el_name_list_at(&labels->files, row);
    bool is_ascii = true;
    for (const char *byte = name; *byte; byte++)
        is_ascii &= (uint8_t)*byte < 0x80;
    return el_fail(
        err, EL_INVALID, "line %" PRIu32 ": there is no image \"%.300s\" in %s%s",
        labels->files.items[row].tag, name, folder,
        is_ascii ? ""
                 : " (its accents must be encoded as in the file's name; macOS has its own way)");
}

/* The first row decides. Sets are often numbered alike, so two places are never chosen between. */
static el_status choose_root(el_split split, const el_name_list *places, const el_labels *labels,
                             el_path *out, el_error *err)
{
    const char *name = el_name_list_at(&labels->files, 0);
    struct stat chosen = {0};
    for (size_t i = 0; i < places->count; i++) {
        const char *place = el_name_list_at(places, i);
        image_file file = {0};
        bool found;
        EL_TRY(find_image(place, name, &file, &found, err));
        if (!found) continue;
        if (!*out->text) {
            el_copy(out->text, sizeof out->text, place);
            chosen = file.info;
        } else if (file.info.st_dev != chosen.st_dev || file.info.st_ino != chosen.st_ino) {
            return el_fail(err, EL_INVALID, "\"%.300s\" is both in %s and in %s; set %s to one",
                           name, out->text, place, el_split_folder_key(split));
        }
    }
    if (*out->text) return EL_OK;
    el_status status = not_found(labels, 0, el_name_list_at(places, 0), err);
    el_append(err->message, sizeof err->message,
              "; %s can name the folder at which its paths start", el_split_folder_key(split));
    return status;
}

static el_status add_files(const el_labels *labels, el_listing *out, el_error *err)
{
    image_file file = {0};
    for (size_t i = 0; i < labels->files.count; i++) {
        const char *name = el_name_list_at(&labels->files, i);
        bool found;
        EL_TRY(find_image(out->root.text, name, &file, &found, err));
        if (!found) return not_found(labels, i, out->root.text, err);
        el_path whole;
        EL_TRY(el_path_format(&whole, err, "%s%s", name, file.ending));
        EL_TRY(el_name_list_add(&out->files, whole.text, labels->classes.items[i].tag,
                                !S_ISREG(file.info.st_mode), err));
    }
    return EL_OK;
}

/* An image may be named twice, to be drawn more often, but has one class. */
static el_status check_repeats(el_name_list *files, const el_classes *classes, el_error *err)
{
    el_name_list_sort(files);
    for (size_t i = 1; i < files->count; i++) {
        uint32_t one = files->items[i - 1].tag;
        uint32_t other = files->items[i].tag;
        if (one != other && el_same(el_name_list_at(files, i - 1), el_name_list_at(files, i)))
            return el_fail(err, EL_INVALID, "\"%.300s\" has two classes, \"%.200s\" and \"%.200s\"",
                           el_name_list_at(files, i), classes->texts[one], classes->texts[other]);
    }
    return EL_OK;
}

static int compare_files(const void *left, const void *right, void *text)
{
    const el_name *a = left;
    const el_name *b = right;
    if (a->tag != b->tag) return a->tag < b->tag ? -1 : 1;
    return strcmp((const char *)text + a->offset, (const char *)text + b->offset);
}

el_status el_labelled_list(const el_data_config *config, el_split split, const el_split_paths *part,
                           const el_labels *labels, const el_classes *classes, el_listing *out,
                           el_error *err)
{
    el_name_list places = {0};
    el_status status = list_places(config, part, &places, err);
    if (status == EL_OK) status = choose_root(split, &places, labels, &out->root, err);
    el_name_list_deinit(&places);
    EL_TRY(status);
    /* The root serves as each class's folder, so a file's tag is also its label. */
    for (size_t label = 0; label < classes->names.count; label++)
        EL_TRY(el_name_list_add(&out->folders, "", (uint32_t)label, false, err));
    EL_TRY(add_files(labels, out, err));
    EL_TRY(check_repeats(&out->files, classes, err));
    qsort_r(out->files.items, out->files.count, sizeof *out->files.items, compare_files,
            out->files.text);
    return EL_OK;
}
