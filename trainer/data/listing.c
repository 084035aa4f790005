#include "trainer/data/listing.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "common/base/text.h"

enum { DEPTH_LIMIT = 32, FOLDER_LIMIT = 1 << 24 };

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (strcasecmp(name, names[i]) == 0) return true;
    return false;
}

static bool is_ignored(const char *name)
{
    static const char *const names[] = {"__MACOSX",
                                        "__pycache__",
                                        "$RECYCLE.BIN",
                                        "@eaDir",
                                        "#recycle",
                                        "lost+found",
                                        "System Volume Information"};
    return name[0] == '.' || is_among(name, names, EL_COUNT(names));
}

/* torchvision's list, and .pbm. */
const char *const el_image_endings[] = {".jpeg", ".jpg", ".png", ".webp", ".bmp", ".ppm",
                                        ".pgm",  ".pbm", ".tif", ".tiff", NULL};

bool el_is_image_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && is_among(dot, el_image_endings, EL_COUNT(el_image_endings) - 1);
}

static el_status cannot_list(const char *path, el_error *err)
{
    bool lasting = errno == EACCES || errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
    return el_fail_errno(err, lasting ? EL_INVALID : EL_IO, "cannot list %s", path);
}

/* Follows links, and gives DT_UNKNOWN for one that leads nowhere. */
static bool find_type(DIR *folder, const struct dirent *entry, int *out)
{
    struct stat info;
    *out = entry->d_type;
    if (*out != DT_LNK && *out != DT_UNKNOWN) return true;
    bool found = fstatat(dirfd(folder), entry->d_name, &info, 0) == 0;
    *out = found ? (int)IFTODT(info.st_mode) : DT_UNKNOWN;
    return found || errno == ENOENT || errno == ELOOP || errno == ENOTDIR;
}

static el_status read_entries(DIR *folder, const char *path, el_name_list *folders,
                              el_name_list *files, el_error *err)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry) return errno == 0 ? EL_OK : cannot_list(path, err);
        if (is_ignored(entry->d_name)) continue;
        int type;
        if (!find_type(folder, entry, &type)) {
            el_status status = cannot_list(path, err);
            el_append(err->message, sizeof err->message, ", for %s", entry->d_name);
            return status;
        }
        if (type == DT_DIR)
            EL_TRY(el_name_list_add(folders, entry->d_name, 0, false, err));
        else if (files && el_is_image_name(entry->d_name))
            EL_TRY(el_name_list_add(files, entry->d_name, 0, type != DT_REG, err));
    }
}

static el_status read_folder(const char *path, el_name_list *folders, el_name_list *files,
                             el_error *err)
{
    DIR *folder = opendir(path);
    if (!folder) return cannot_list(path, err);
    el_status status = read_entries(folder, path, folders, files, err);
    closedir(folder);
    return status;
}

el_status el_list_folders(const char *path, el_name_list *out, el_error *err)
{
    EL_TRY(read_folder(path, out, NULL, err));
    el_name_list_sort(out);
    return EL_OK;
}

el_status el_listing_find_loose(const el_listing *listing, el_name_list *out, el_error *err)
{
    el_name_list folders = {0};
    el_status status = read_folder(listing->root.text, &folders, out, err);
    el_name_list_deinit(&folders);
    EL_TRY(status);
    el_name_list_sort(out);
    for (size_t i = 0; i < out->count; i++)
        out->items[i].flag = false;
    for (size_t i = 0; out->count > 0 && i < listing->files.count; i++) {
        size_t place = el_name_list_find(out, el_name_list_at(&listing->files, i));
        if (place < out->count) out->items[place].flag = true;
    }
    return EL_OK;
}

/* A folder and those above it, to tell a link that leads round in a circle. */
typedef struct trail {
    const struct trail *parent;
    size_t depth;
    struct stat info;
} trail;

static bool is_circle(const trail *here)
{
    for (const trail *above = here->parent; above; above = above->parent)
        if (above->info.st_dev == here->info.st_dev && above->info.st_ino == here->info.st_ino)
            return true;
    return false;
}

static el_status add_files(el_listing *listing, const char *path, const char *within,
                           uint32_t label, el_name_list *inner, el_error *err)
{
    el_name_list *files = &listing->files;
    size_t first = files->count;
    if (listing->folders.count == FOLDER_LIMIT)
        return el_fail(err, EL_INVALID, "%s has more than %d folders", listing->root.text,
                       FOLDER_LIMIT);
    EL_TRY(read_folder(path, inner, files, err));
    for (size_t i = first; i < files->count; i++)
        files->items[i].tag = (uint32_t)listing->folders.count;
    return el_name_list_add(&listing->folders, within, label, false, err);
}

/* NOLINTNEXTLINE(misc-no-recursion): DEPTH_LIMIT bounds it */
static el_status walk(el_listing *listing, const char *within, uint32_t label, const trail *parent,
                      el_error *err)
{
    el_path path;
    trail here = {.parent = parent, .depth = parent->depth + 1};
    EL_TRY(el_path_join(&path, listing->root.text, within, err));
    if (stat(path.text, &here.info) != 0) return cannot_list(path.text, err);
    if (is_circle(&here)) return EL_OK;
    if (here.depth > DEPTH_LIMIT)
        return el_fail(err, EL_INVALID, "%s: folders are nested more than %d deep", path.text,
                       DEPTH_LIMIT);
    el_name_list inner = {0};
    el_status status = add_files(listing, path.text, within, label, &inner, err);
    for (size_t i = 0; status == EL_OK && i < inner.count; i++) {
        status = el_path_join(&path, within, el_name_list_at(&inner, i), err);
        if (status == EL_OK) status = walk(listing, path.text, label, &here, err);
    }
    el_name_list_deinit(&inner);
    return status;
}

/* torchvision sorts folders by their whole path, so "a b" comes between "a" and "a/b". */
static int compare_files(const void *left, const void *right, void *user)
{
    const el_listing *listing = user;
    const el_name *a = left;
    const el_name *b = right;
    if (a->tag == b->tag)
        return strcmp(listing->files.text + a->offset, listing->files.text + b->offset);
    return strcmp(el_name_list_at(&listing->folders, a->tag),
                  el_name_list_at(&listing->folders, b->tag));
}

el_status el_listing_add_class(el_listing *listing, const char *name, uint32_t label, el_error *err)
{
    el_name_list *files = &listing->files;
    size_t first = files->count;
    trail root = {0};
    if (stat(listing->root.text, &root.info) != 0) return cannot_list(listing->root.text, err);
    EL_TRY(walk(listing, name, label, &root, err));
    if (files->count > first)
        qsort_r(files->items + first, files->count - first, sizeof *files->items, compare_files,
                listing);
    return EL_OK;
}

el_status el_listing_path(const el_listing *listing, size_t index, el_path *out, el_error *err)
{
    const char *name = el_name_list_at(&listing->files, index);
    const char *folder = el_name_list_at(&listing->folders, listing->files.items[index].tag);
    if (*name == '/') return el_path_format(out, err, "%s", name);
    return el_path_format(out, err, "%s/%s%s%s", listing->root.text, folder, *folder ? "/" : "",
                          name);
}

uint32_t el_listing_label(const el_listing *listing, size_t index)
{
    return listing->folders.items[listing->files.items[index].tag].tag;
}

void el_listing_deinit(el_listing *listing)
{
    el_name_list_deinit(&listing->folders);
    el_name_list_deinit(&listing->files);
}
