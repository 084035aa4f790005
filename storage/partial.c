#include "storage/partial.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/fault_point.h"

enum { RECEIPT_LIMIT_BYTES = 256 };

el_status el_partial_init(el_partial *partial, const char *final, el_error *err)
{
    el_path parent;
    el_path_parent(&parent, final);
    EL_TRY(el_path_format(&partial->final, err, "%s", final));
    return el_path_format(&partial->folder, err, "%s/" EL_PARTIAL_PREFIX "%s", parent.text,
                          el_path_name(final));
}

static el_status receipt_path(el_path *out, const el_partial *partial, size_t index, el_error *err)
{
    return el_path_format(out, err, "%s/receipt-%05zu.json", partial->folder.text, index);
}

static el_status write_receipt(const char *path, const el_shard_info *info, el_error *err)
{
    json_t *record = el_shard_info_to_json(info);
    char *text = record ? json_dumps(record, 0) : NULL;
    json_decref(record);
    if (!text) return el_fail_nomem(err, "writing a shard's receipt");
    el_status status = el_replace_file(path, text, strlen(text), err);
    free(text);
    return status;
}

static el_status hand_in(const el_shard *shard, const uint8_t *share, const char *receipt,
                         const atomic_bool *cancelled, el_shard_info *out, el_error *err)
{
    EL_TRY(el_shard_write(shard, share, cancelled, out, err));
    EL_TRY(write_receipt(receipt, out, err));
    (void)el_fault_point(EL_POINT_SAVE_WRITTEN);
    return EL_OK;
}

el_status el_partial_add_shard(const el_partial *partial, const el_layout *layout, size_t index,
                               size_t count, const uint8_t *share, const atomic_bool *cancelled,
                               el_error *err)
{
    el_path receipt;
    el_path manifest;
    EL_TRY(receipt_path(&receipt, partial, index, err));
    EL_TRY(el_path_join(&manifest, partial->folder.text, EL_MANIFEST_FILE, err));
    /* In this order: each of these goes away only after the next has appeared. */
    if (el_exists(receipt.text) || el_exists(manifest.text) || el_exists(partial->final.text))
        return EL_OK;

    el_shard shard = {partial->folder.text, layout, index, count};
    el_shard_info info;
    EL_TRY(el_make_folder(partial->folder.text, err));
    return hand_in(&shard, share, receipt.text, cancelled, &info, err);
}

el_status el_partial_add_replica(const el_partial *partial, const el_shard *shard,
                                 const uint8_t *share, const atomic_bool *cancelled,
                                 el_shard_info *out, el_error *err)
{
    el_path receipt;
    EL_TRY(receipt_path(&receipt, partial, shard->index, err));
    EL_TRY(el_make_folder(partial->folder.text, err));
    /* An empty receipt is the claim. */
    int fd = open(receipt.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return errno == EEXIST ? EL_OK : el_fail_errno(err, EL_IO, "cannot write %s", receipt.text);
    el_close(&fd);
    EL_TRY(hand_in(shard, share, receipt.text, cancelled, out, err));
    /* Another node's manifest may come to rely on these names before this folder has its own. */
    el_path parent;
    el_path_parent(&parent, partial->folder.text);
    EL_TRY(el_sync_path(partial->folder.text, err));
    return el_sync_path(parent.text, err);
}

static el_status read_receipt(const char *path, size_t index, el_manifest *manifest, el_error *err)
{
    char *text;
    size_t bytes;
    EL_TRY(el_read_file(path, RECEIPT_LIMIT_BYTES, EL_IO, &text, &bytes, err));
    json_t *record = json_loadb(text, bytes, 0, NULL);
    bool sound =
        el_shard_info_from_json(record, index, manifest->shard_count, &manifest->shards[index]);
    json_decref(record);
    free(text);
    if (sound) return EL_OK;
    return el_fail(err, EL_IO, "%s is not the receipt for shard %zu of %zu", path, index,
                   manifest->shard_count);
}

el_status el_partial_collect(const el_partial *partial, el_manifest *manifest, bool *all,
                             el_error *err)
{
    *all = false;
    for (size_t i = 0; i < manifest->shard_count; i++) {
        el_path path;
        EL_TRY(receipt_path(&path, partial, i, err));
        if (!el_exists(path.text)) return EL_OK;
        /* A publisher may remove it under our hands. */
        el_status status = read_receipt(path.text, i, manifest, err);
        if (status != EL_OK) return el_exists(path.text) ? status : EL_OK;
    }
    *all = true;
    return EL_OK;
}

el_status el_partial_collect_replicas(const el_partial *partial, el_manifest *manifest,
                                      el_error *err)
{
    for (size_t i = 0; i < manifest->shard_count; i++) {
        el_path path;
        EL_TRY(receipt_path(&path, partial, i, err));
        manifest->shards[i].elsewhere = true;
        /* Receipts are removed only once the manifest is written, and then ours is not needed. */
        el_status status = read_receipt(path.text, i, manifest, err);
        if (status != EL_OK && el_exists(path.text)) return status;
    }
    return EL_OK;
}

/* Creating the manifest is the election. A winner that fails removes it, so another can try. */
static el_status create_manifest(const el_partial *partial, const char *text, bool *elected,
                                 el_error *err)
{
    el_path path;
    EL_TRY(el_path_join(&path, partial->folder.text, EL_MANIFEST_FILE, err));
    int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    *elected = fd >= 0;
    if (fd < 0 && (errno == EEXIST || errno == ENOENT)) return EL_OK;
    if (fd < 0) return el_fail_errno(err, EL_IO, "cannot write %s", path.text);

    el_status status = EL_OK;
    if (!el_write_all(fd, text, strlen(text)) || fsync(fd) != 0) {
        status = el_fail_errno(err, EL_IO, "cannot write %s", path.text);
        unlink(path.text);
    }
    close(fd);
    return status;
}

static el_status take_final_name(const el_partial *partial, size_t shard_count, el_error *err)
{
    EL_TRY(el_sync_path(partial->folder.text, err));
    for (size_t i = 0; i < shard_count; i++) {
        el_path receipt;
        EL_TRY(receipt_path(&receipt, partial, i, err));
        EL_TRY(el_remove_tree(receipt.text, err));
    }
    (void)el_fault_point(EL_POINT_SAVE_PUBLISHING);
    if (rename(partial->folder.text, partial->final.text) != 0)
        return el_fail_errno(err, EL_IO, "cannot rename %s", partial->folder.text);
    el_path parent;
    el_path_parent(&parent, partial->final.text);
    return el_sync_path(parent.text, err);
}

el_status el_partial_publish(const el_partial *partial, const el_manifest *manifest, el_error *err)
{
    char *text;
    bool elected = false;
    EL_TRY(el_manifest_encode(manifest, &text, err));
    el_status status = create_manifest(partial, text, &elected, err);
    free(text);
    if (status != EL_OK || !elected) return status;
    return take_final_name(partial, manifest->shard_count, err);
}
