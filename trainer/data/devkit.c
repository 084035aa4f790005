#include "trainer/data/devkit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "common/base/files.h"
#include "common/base/text.h"
#include "storage/torch/tar_header.h"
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

/* Keeps the member that follows this header, if it is one of ours, and moves on to the next. */
static el_status read_member(devkit *self, gzFile archive, const char *header, el_error *err)
{
    el_tar_member member = el_tar_member_of(header);
    size_t count = member.bytes;
    z_off_t next = gztell(archive) + (z_off_t)member.padded_bytes;
    for (size_t i = 0; i < FILES; i++) {
        if (self->bytes[i] || !el_same(el_path_name(member.name), file_names[i])) continue;
        if (count > FILE_LIMIT_BYTES) return damaged_archive(err);
        self->bytes[i] = malloc(count + 1);
        self->counts[i] = count;
        if (!self->bytes[i]) return el_fail_nomem(err, "unpacking it");
        if (gzfread(self->bytes[i], 1, count, archive) != count) return damaged_archive(err);
    }
    bool moved = next <= ARCHIVE_LIMIT_BYTES && gzseek(archive, next, SEEK_SET) == next;
    return moved ? EL_OK : damaged_archive(err);
}

/* To the very end, where gzip's checksum is. The blocks of zeros there pass for empty members. */
static el_status read_archive(devkit *self, const char *path, el_error *err)
{
    gzFile archive = gzopen(path, "rbe");
    if (!archive) return el_fail_errno(err, EL_INVALID, "cannot open it");
    el_status status = EL_OK;
    char header[EL_TAR_BLOCK_BYTES];
    while (status == EL_OK && gzread(archive, header, sizeof header) == EL_TAR_BLOCK_BYTES)
        status = read_member(self, archive, header, err);
    int code;
    (void)gzerror(archive, &code);
    (void)gzclose(archive);
    EL_TRY(status);
    return code == Z_OK && self->bytes[TRUTH] && self->bytes[META] ? EL_OK : damaged_archive(err);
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
