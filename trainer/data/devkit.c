#include "trainer/data/devkit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "storage/torch/tar_reader.h"
#include "trainer/data/csv.h"
#include "trainer/data/mat_file.h"

enum { TRUTH, META, FILES };
enum { FILE_LIMIT_BYTES = 16 << 20, ARCHIVE_LIMIT_BYTES = 256 << 20 };

static const char *const file_names[FILES] = {EL_DEVKIT_TRUTH, "meta.mat"};

typedef struct {
    char *bytes[FILES];
    size_t counts[FILES];
    el_name_list numbers, wnids; /* of each synset */
    el_name_list cells;
    char *truth;
} devkit;

static bool is_archive(const char *path)
{
    return el_ends_with(path, ".tar.gz") || el_ends_with(path, ".tgz") ||
           el_ends_with(path, ".tar");
}

bool el_is_devkit(const char *path)
{
    return is_archive(path) || el_same(el_path_name(path), EL_DEVKIT_TRUTH);
}

static el_status read_loose(devkit *self, const char *truth, el_error *err)
{
    el_path folder;
    el_path_parent(&folder, truth);
    for (size_t i = 0; i < FILES; i++) {
        el_path path;
        EL_TRY(el_path_join(&path, folder.text, file_names[i], err));
        EL_TRY(el_read_file(path.text, FILE_LIMIT_BYTES, EL_INVALID, &self->bytes[i],
                            &self->counts[i], err));
    }
    return EL_OK;
}

static el_status damaged_archive(el_error *err)
{
    return el_fail(err, EL_INVALID, "it is truncated or damaged, or no tar archive of the devkit");
}

/* zlib unpacks it, because libarchive does not verify gzip's checksum. */
static el_status read_gzip(void *file, uint64_t offset, void *out, size_t capacity,
                           size_t *out_count, el_error *err)
{
    if (offset > ARCHIVE_LIMIT_BYTES || gzseek(file, (z_off_t)offset, SEEK_SET) < 0)
        return damaged_archive(err);
    *out_count = gzfread(out, 1, capacity, file);
    int code;
    (void)gzerror(file, &code);
    return code == Z_OK ? EL_OK : damaged_archive(err);
}

static el_status keep_members(devkit *self, el_tar_reader *tar, el_error *err)
{
    for (el_tar_member member;;) {
        EL_TRY(el_tar_next(tar, &member, err));
        if (!member.name) return EL_OK;
        for (size_t i = 0; i < FILES; i++) {
            if (self->bytes[i] || !el_same(el_path_name(member.name), file_names[i])) continue;
            if (member.bytes > FILE_LIMIT_BYTES) return damaged_archive(err);
            self->counts[i] = member.bytes;
            self->bytes[i] = malloc(member.bytes + 1);
            if (!self->bytes[i]) return el_fail_nomem(err, "unpacking it");
            EL_TRY(el_tar_read(tar, self->bytes[i], member.bytes, err));
        }
    }
}

static el_status read_archive(devkit *self, const char *path, el_error *err)
{
    gzFile file = gzopen(path, "rbe");
    if (!file) return el_fail_errno(err, EL_INVALID, "cannot open it");
    el_tar_reader *tar = NULL;
    el_status status = el_tar_open(read_gzip, file, &tar, err);
    if (status == EL_OK) status = keep_members(self, tar, err);
    el_tar_close(tar);
    char rest[4096]; /* the checksum is at the very end */
    for (size_t count = 1; status == EL_OK && count > 0;)
        status = read_gzip(file, (uint64_t)gztell(file), rest, sizeof rest, &count, err);
    (void)gzclose(file);
    bool is_whole = self->bytes[TRUTH] && self->bytes[META];
    return status == EL_DAMAGED || (status == EL_OK && !is_whole) ? damaged_archive(err) : status;
}

static el_status read_synsets(devkit *self, el_error *err)
{
    const uint8_t *bytes = (const uint8_t *)self->bytes[META];
    size_t count = self->counts[META];
    EL_TRY(el_mat_read_field(bytes, count, "synsets", "ILSVRC2012_ID", &self->numbers, err));
    EL_TRY(el_mat_read_field(bytes, count, "synsets", "WNID", &self->wnids, err));
    if (self->numbers.count != self->wnids.count)
        return el_fail(err, EL_INVALID, "its last synset is incomplete");
    for (size_t i = 0; i < self->numbers.count; i++)
        self->numbers.items[i].tag = (uint32_t)i;
    el_name_list_sort(&self->numbers);
    return EL_OK;
}

static el_status translate(devkit *self, el_labels *out, el_error *err)
{
    if (read_synsets(self, err) != EL_OK) {
        el_error_prefix(err, "%s", file_names[META]);
        return err->status;
    }
    EL_TRY(
        el_csv_decode((const uint8_t *)self->bytes[TRUTH], self->counts[TRUTH], &self->truth, err));
    for (el_csv csv = {.next = self->truth, .delimiter = ','};;) {
        EL_TRY(el_csv_read_row(&csv, &self->cells, err));
        if (self->cells.count == 0) break;
        const char *number = el_name_list_at(&self->cells, 0);
        size_t synset = el_name_list_find(&self->numbers, number);
        if (synset == self->numbers.count)
            return el_fail(err, EL_INVALID, "line %" PRIu32 ": %s has no class \"%.100s\"",
                           csv.line, file_names[META], number);
        char image[64];
        el_format(image, sizeof image, "ILSVRC2012_val_%08zu", out->files.count + 1);
        const char *wnid = el_name_list_at(&self->wnids, self->numbers.items[synset].tag);
        EL_TRY(el_name_list_add(&out->files, image, csv.line, false, err));
        EL_TRY(el_name_list_add(&out->classes, wnid, csv.line, false, err));
    }
    return out->files.count > 0 ? EL_OK : el_fail(err, EL_INVALID, "it names no images");
}

el_status el_devkit_read(el_labels *out, const char *path, el_error *err)
{
    devkit self = {0};
    el_status status = (is_archive(path) ? read_archive : read_loose)(&self, path, err);
    if (status == EL_OK) status = translate(&self, out, err);
    if (status != EL_OK) el_error_prefix(err, "%s", path);
    for (size_t i = 0; i < FILES; i++)
        free(self.bytes[i]);
    free(self.truth);
    el_name_list_deinit(&self.numbers);
    el_name_list_deinit(&self.wnids);
    el_name_list_deinit(&self.cells);
    return status;
}
