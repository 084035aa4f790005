#include "storage/torch/tar_reader.h"

#include <archive.h>
#include <archive_entry.h>
#include <dlfcn.h>
#include <stdlib.h>

#include "common/base/module.h"

/* libarchive is loaded only for a tar archive. It brings libxml2, ICU and libstdc++, which every
 * worker would otherwise load at each start, and which could clash with those of a program that
 * embeds libelastic. */
#define FUNCTIONS(X)                                                                               \
    X(read_new)                                                                                    \
    X(read_support_format_tar)                                                                     \
    X(read_open2)                                                                                  \
    X(read_next_header)                                                                            \
    X(read_data)                                                                                   \
    X(read_free)                                                                                   \
    X(filter_bytes)                                                                                \
    X(entry_pathname)                                                                              \
    X(entry_size)                                                                                  \
    X(entry_sparse_count)
#define DECLARE(name) __typeof__(archive_##name) *(name);
#define BIND(name) &&el_bind_function(library, "archive_" #name, (void *)&tar->name)

struct el_tar_reader {
    FUNCTIONS(DECLARE)
    struct archive *archive;
    el_tar_source *source;
    void *user;
    uint64_t offset;
    el_status source_status;
    el_error source_error;
    char block[16384];
};

static la_ssize_t read_block(struct archive *archive, void *user, const void **out)
{
    (void)archive;
    el_tar_reader *tar = user;
    size_t count = 0;
    if (tar->source_status == EL_OK)
        tar->source_status = tar->source(tar->user, tar->offset, tar->block, sizeof tar->block,
                                         &count, &tar->source_error);
    tar->offset += count;
    *out = tar->block;
    return tar->source_status == EL_OK ? (la_ssize_t)count : -1;
}

static la_int64_t skip(struct archive *archive, void *user, la_int64_t count)
{
    (void)archive;
    el_tar_reader *tar = user;
    tar->offset += (uint64_t)count;
    return count;
}

static el_status explain_failure(const el_tar_reader *tar, el_error *err)
{
    if (tar->source_status == EL_OK)
        return el_fail(err, EL_DAMAGED, "it is truncated or damaged, or no tar archive");
    *err = tar->source_error;
    return tar->source_status;
}

static el_status start(el_tar_reader *tar, el_error *err)
{
    void *library = dlopen("libarchive.so.13", RTLD_NOW | RTLD_LOCAL);
    if (!(library FUNCTIONS(BIND)))
        return el_fail(err, EL_INVALID, "reading a tar archive needs libarchive: %s", dlerror());
    tar->archive = tar->read_new();
    if (!tar->archive || tar->read_support_format_tar(tar->archive) != ARCHIVE_OK)
        return el_fail_nomem(err, "opening a tar archive");
    if (tar->read_open2(tar->archive, tar, NULL, read_block, skip, NULL) != ARCHIVE_OK)
        return explain_failure(tar, err);
    return EL_OK;
}

el_status el_tar_open(el_tar_source *source, void *user, el_tar_reader **out, el_error *err)
{
    el_tar_reader *tar = calloc(1, sizeof *tar);
    if (!tar) return el_fail_nomem(err, "opening a tar archive");
    tar->source = source;
    tar->user = user;
    el_status status = start(tar, err);
    if (status != EL_OK) {
        el_tar_close(tar);
        return status;
    }
    *out = tar;
    return EL_OK;
}

void el_tar_close(el_tar_reader *tar)
{
    if (tar && tar->archive) (void)tar->read_free(tar->archive);
    free(tar);
}

el_status el_tar_next(el_tar_reader *tar, el_tar_member *out, el_error *err)
{
    struct archive_entry *entry;
    int result = tar->read_next_header(tar->archive, &entry);
    if (result == ARCHIVE_EOF) {
        *out = (el_tar_member){0};
        return EL_OK;
    }
    /* It warns of a name that the locale cannot spell. */
    if (result != ARCHIVE_OK && result != ARCHIVE_WARN) return explain_failure(tar, err);
    if (tar->entry_sparse_count(entry) > 0)
        return el_fail(err, EL_DAMAGED, "it has a sparse member; pack it again without --sparse");
    const char *name = tar->entry_pathname(entry);
    *out = (el_tar_member){.name = name ? name : "",
                           .start = (uint64_t)tar->filter_bytes(tar->archive, 0),
                           .bytes = (uint64_t)tar->entry_size(entry)};
    return EL_OK;
}

el_status el_tar_read(el_tar_reader *tar, void *out, size_t count, el_error *err)
{
    if (tar->read_data(tar->archive, out, count) == (la_ssize_t)count) return EL_OK;
    return explain_failure(tar, err);
}
