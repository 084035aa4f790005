#include "trainer/data/idx.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "common/base/machine.h"
#include "common/base/text.h"
#include "trainer/data/transform.h"

enum {
    UNSIGNED_BYTES = 0x08, /* the third byte of the magic number; the fourth counts dimensions */
    INPUT_BUFFER_BYTES = 32 << 10,
    CHUNK_BYTES = 1 << 20,
    BEST_DEFLATE_RATIO = 1032,
};

static const char *kind_name(el_idx_kind kind)
{
    return kind == EL_IDX_IMAGES ? "images" : "labels";
}

static size_t dimensions(el_idx_kind kind)
{
    return kind == EL_IDX_IMAGES ? 3 : 1;
}

static size_t item_bytes(const el_idx *idx)
{
    return idx->height * idx->width;
}

/* Gives fewer than `count` bytes only at the end of a sound stream. */
static el_status read_some(gzFile file, void *bytes, size_t count, size_t *got, el_error *err)
{
    int length = gzread(file, bytes, (unsigned)count);
    int code;
    const char *message = gzerror(file, &code);
    if (code == Z_OK && length >= 0) {
        *got = (size_t)length;
        return EL_OK;
    }
    if (code == Z_MEM_ERROR) return el_fail_nomem(err, "unpacking it");
    if (code == Z_ERRNO) return el_fail_errno(err, EL_INVALID, "cannot read it");
    if (code == Z_BUF_ERROR)
        return el_fail(err, EL_INVALID, "it is truncated: the gzip stream ends too early");
    const char *cause = strstr(message, ": "); /* zlib puts the descriptor's number first */
    return el_fail(err, EL_INVALID, "its gzip data is damaged (%s)", cause ? cause + 2 : message);
}

static el_status read_word(gzFile file, uint32_t *out, el_error *err)
{
    uint8_t bytes[4];
    size_t got;
    EL_TRY(read_some(file, bytes, sizeof bytes, &got, err));
    if (got < sizeof bytes) return el_fail(err, EL_INVALID, "it is truncated within its header");
    *out = (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
    return EL_OK;
}

static const char *magic_hint(uint32_t magic)
{
    if (magic >> 16 == 0x1f8b) return "; it was gzipped twice";
    if (magic >> 24 == '<') return "; it looks like a web page, so download it again";
    if (magic == 0x801) return "; it holds labels";
    if (magic == 0x803) return "; it holds images";
    if (magic >> 16 == 0 && magic >> 8 > UNSIGNED_BYTES) return "; only unsigned bytes are read";
    return "";
}

static el_status read_header(gzFile file, el_idx *idx, el_error *err)
{
    uint32_t expected = UNSIGNED_BYTES << 8 | (uint32_t)dimensions(idx->kind);
    uint32_t magic;
    EL_TRY(read_word(file, &magic, err));
    if (magic != expected)
        return el_fail(err, EL_INVALID,
                       "not an IDX file of %s: its magic number is 0x%08" PRIx32
                       " instead of 0x%08" PRIx32 "%s",
                       kind_name(idx->kind), magic, expected, magic_hint(magic));

    uint32_t sizes[3] = {1, 1, 1};
    for (size_t i = 0; i < dimensions(idx->kind); i++)
        EL_TRY(read_word(file, &sizes[i], err));
    idx->count = sizes[0];
    idx->height = sizes[1];
    idx->width = sizes[2];
    if (idx->count == 0) return el_fail(err, EL_INVALID, "it holds no %s", kind_name(idx->kind));
    if (item_bytes(idx) == 0 || idx->height > EL_SIDE_LIMIT || idx->width > EL_SIDE_LIMIT)
        return el_fail(err, EL_INVALID,
                       "its header announces images of %zux%zu; a side must have 1 to %d pixels",
                       idx->height, idx->width, EL_SIDE_LIMIT);
    return EL_OK;
}

static el_status wrong_length(const el_idx *idx, size_t body_bytes, el_error *err)
{
    if (body_bytes > idx->count * item_bytes(idx))
        return el_fail(err, EL_INVALID, "it goes on after the %zu %s that its header announces",
                       idx->count, kind_name(idx->kind));
    return el_fail(err, EL_INVALID,
                   "it is truncated: its header announces %zu %s, but it holds %zu", idx->count,
                   kind_name(idx->kind), body_bytes / item_bytes(idx));
}

/* What the file's size alone shows. */
static el_status check_length(gzFile file, const el_idx *idx, size_t file_bytes, el_error *err)
{
    size_t announced = idx->count * item_bytes(idx);
    if (gzdirect(file)) {
        size_t body_bytes = file_bytes - 4 * (1 + dimensions(idx->kind));
        return body_bytes == announced ? EL_OK : wrong_length(idx, body_bytes, err);
    }
    if (announced / BEST_DEFLATE_RATIO <= file_bytes) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "it is truncated or damaged: its header announces %zu %s, which cannot fit in "
                   "%zu gzipped bytes",
                   idx->count, kind_name(idx->kind), file_bytes);
}

static el_status measure(int fd, size_t *out_bytes, el_error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0) return el_fail_errno(err, EL_INVALID, "cannot read it");
    if (!S_ISREG(info.st_mode)) return el_fail(err, EL_INVALID, "it is not a regular file");
    if (info.st_size == 0) return el_fail(err, EL_INVALID, "it is empty");
    *out_bytes = (size_t)info.st_size;
    return EL_OK;
}

/* Opens idx->path and fills in the sizes. Close *file if it is set, even after a failure. */
static el_status open_file(el_idx *idx, gzFile *file, el_error *err)
{
    /* Without O_NONBLOCK, a named pipe would block for ever. */
    int fd = open(idx->path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return el_fail_errno(err, EL_INVALID, "cannot open it");
    *file = gzdopen(fd, "rb");
    if (!*file) {
        close(fd);
        return el_fail_nomem(err, "opening it");
    }
    (void)gzbuffer(*file, INPUT_BUFFER_BYTES); /* fails only once reading has begun */
    size_t file_bytes;
    EL_TRY(measure(fd, &file_bytes, err));
    EL_TRY(read_header(*file, idx, err));
    return check_length(*file, idx, file_bytes, err);
}

static el_status close_file(const el_idx *idx, gzFile file, el_status status, el_error *err)
{
    if (file) gzclose_r(file);
    if (status != EL_OK) el_error_prefix(err, "%s", idx->path.text);
    return status;
}

static el_status find_path(el_idx *idx, const char *folder, bool training, el_error *err)
{
    /* A plain copy comes before a gzipped one, as it loads faster. */
    static const char *const spellings[][2] = {{"-", ""}, {".", ""}, {"-", ".gz"}, {".", ".gz"}};
    const char *const parts[] = {training ? "train" : "t10k", training ? NULL : "test", NULL};
    const char *kind = kind_name(idx->kind);
    for (const char *const *part = parts; *part; part++) {
        for (size_t i = 0; i < EL_COUNT(spellings); i++) {
            char name[64];
            el_format(name, sizeof name, "%s-%s%sidx%zu-ubyte%s", *part, kind, spellings[i][0],
                      dimensions(idx->kind), spellings[i][1]);
            EL_TRY(el_path_join(&idx->path, folder, name, err));
            /* Some archives unpack into folders that are named like the files. */
            if (el_exists(idx->path.text) && !el_is_folder(idx->path.text)) return EL_OK;
        }
    }
    return el_fail(err, EL_INVALID,
                   "%s: the %s %s are missing: there is no %s-%s-idx%zu-ubyte, with or without .gz",
                   folder, training ? "training" : "test", kind, parts[0], kind,
                   dimensions(idx->kind));
}

bool el_idx_any_in(const char *folder)
{
    el_error ignored;
    for (int i = 0; i < 4; i++) {
        el_idx idx = {.kind = i % 2 ? EL_IDX_LABELS : EL_IDX_IMAGES};
        if (find_path(&idx, folder, i < 2, &ignored) == EL_OK) return true;
    }
    return false;
}

el_status el_idx_find(el_idx *out, const char *folder, bool training, el_idx_kind kind,
                      el_error *err)
{
    el_idx idx = {.kind = kind};
    EL_TRY(find_path(&idx, folder, training, err));
    gzFile file = NULL;
    el_status status = open_file(&idx, &file, err);
    EL_TRY(close_file(&idx, file, status, err));
    *out = idx;
    return EL_OK;
}

/* Reads to the end. Past `keep_bytes`, each chunk overwrites the one before. */
static el_status read_body(gzFile file, const el_idx *idx, size_t keep_bytes, uint8_t **bytes,
                           el_error *err)
{
    size_t announced = idx->count * item_bytes(idx);
    *bytes = el_allocate_lazily(keep_bytes + CHUNK_BYTES);
    if (!*bytes) return el_fail_nomem(err, "reading it");
    size_t total = 0;
    size_t got = CHUNK_BYTES;
    while (got == CHUNK_BYTES && total <= announced) {
        EL_TRY(read_some(file, *bytes + EL_MIN(total, keep_bytes), CHUNK_BYTES, &got, err));
        total += got;
    }
    return total == announced ? EL_OK : wrong_length(idx, total, err);
}

el_status el_idx_read(const el_idx *idx, size_t keep, uint8_t **out, el_error *err)
{
    EL_ASSERT(keep >= 1 && keep <= idx->count);
    el_idx now = *idx;
    gzFile file = NULL;
    uint8_t *bytes = NULL;
    el_status status = open_file(&now, &file, err);
    if (status == EL_OK &&
        (now.count != idx->count || now.height != idx->height || now.width != idx->width))
        status = el_fail(err, EL_INVALID, "it changed while it was being read");
    if (status == EL_OK) status = read_body(file, idx, keep * item_bytes(idx), &bytes, err);
    if (status == EL_OK)
        *out = bytes;
    else
        free(bytes);
    return close_file(idx, file, status, err);
}
