#include "storage/weights/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zip.h>
#include <zlib.h>

#include "common/base/files.h"
#include "common/base/net.h"
#include "common/base/text.h"

enum { UNPACKED_ALLOWANCE_BYTES = 256 << 20, UNPACKED_RATIO = 100, PIECE_BYTES = 1 << 16 };
/* Views can make us read one storage over and over. Effort is counted in bytes that are copied, and
 * the budget in multiples of the unpacked limit. */
enum { EFFORT_RATIO = 16, EFFORT_PER_INFLATED_BYTE = 8, EFFORT_PER_READ = 1 << 14 };
/* More than the objects that fit in memory can need. */
enum { STREAM_READ_LIMIT = 1 << 26 };

struct el_input {
    int fd;
    const uint8_t *memory;
    uint64_t start; /* within the file */
    uint64_t bytes;
    uint64_t effort;
    const el_assembler *assembler;
    void *assembler_user;

    zip_t *zip;
    bool *checked;    /* for each entry */
    zip_file_t *file; /* the entry that was read last, and how far */
    zip_stat_t entry;
    uint64_t position;
};

bool el_stays_in_folder(const char *name)
{
    return *name && *name != '/' && !el_same(name, "..") && !el_starts_with(name, "../") &&
           !el_ends_with(name, "/..") && !strstr(name, "/../");
}

el_status el_input_of_memory(const uint8_t *bytes, size_t count, el_input **out, el_error *err)
{
    el_input *input = malloc(sizeof *input);
    if (!input) return el_fail_nomem(err, "opening it");
    *input = (el_input){.fd = -1, .memory = bytes, .bytes = count};
    *out = input;
    return EL_OK;
}

static el_status measure(int fd, uint64_t *out, el_error *err)
{
    struct stat info;
    if (fstat(fd, &info) != 0) return el_fail_errno(err, EL_IO, "cannot read it");
    if (!S_ISREG(info.st_mode))
        return el_fail(err, EL_INVALID, "it is a pipe or a device; save it as a file first");
    *out = (uint64_t)info.st_size;
    return EL_OK;
}

el_status el_input_open(const char *path, el_input **out, el_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* or a named pipe would block */
    if (fd < 0) return el_fail_errno(err, errno == EACCES ? EL_INVALID : EL_IO, "cannot open it");
    uint64_t bytes = 0;
    el_status status = measure(fd, &bytes, err);
    if (status == EL_OK) status = el_input_of_memory(NULL, bytes, out, err);
    if (status == EL_OK)
        (*out)->fd = fd;
    else
        el_close(&fd);
    return status;
}

el_status el_input_open_part(const char *path, el_region part, el_input **out, el_error *err)
{
    el_input *input;
    EL_TRY(el_input_open(path, &input, err));
    el_status status = el_input_region(input, part.start, part.bytes, &part, err);
    input->start = part.start;
    input->bytes = part.bytes;
    if (status == EL_OK)
        *out = input;
    else
        el_input_close(input);
    return status;
}

void el_input_delegate(el_input *input, const el_assembler *assembler, void *user, uint64_t bytes)
{
    input->assembler = assembler;
    input->assembler_user = user;
    input->bytes = bytes;
}

static void close_entry(el_input *input)
{
    if (input->file) (void)zip_fclose(input->file);
    input->file = NULL;
}

void el_input_close(el_input *input)
{
    if (!input) return;
    if (input->assembler) input->assembler->destroy(input->assembler_user);
    close_entry(input);
    if (input->zip) zip_discard(input->zip);
    el_close(&input->fd);
    free(input->checked);
    free(input);
}

uint64_t el_input_bytes(const el_input *input)
{
    return input->bytes;
}

uint64_t el_input_unpacked_limit(const el_input *input)
{
    return UNPACKED_ALLOWANCE_BYTES + UNPACKED_RATIO * EL_MIN(input->bytes, UINT64_C(1) << 48);
}

static el_status spend(el_input *input, uint64_t effort, el_error *err)
{
    input->effort += effort;
    if (input->effort <= EFFORT_RATIO * el_input_unpacked_limit(input)) return EL_OK;
    return el_fail(err, EL_DAMAGED,
                   "its tensors are views that overlap, or run against a compressed storage, so "
                   "much that reading them would take too long; save a .clone() of each");
}

static bool holds(uint64_t bytes, uint64_t offset, uint64_t count)
{
    return offset <= bytes && count <= bytes - offset;
}

el_status el_input_region(const el_input *input, uint64_t start, uint64_t bytes, el_region *out,
                          el_error *err)
{
    if (!holds(input->bytes, start, bytes))
        return el_fail(err, EL_DAMAGED,
                       "it is truncated or damaged: it claims %" PRIu64 " bytes at byte %" PRIu64
                       ", but ends at %" PRIu64,
                       bytes, start, input->bytes);
    *out = (el_region){start, bytes};
    return EL_OK;
}

static el_status fail_zip(zip_error_t *problem, el_error *err)
{
    int code = zip_error_code_zip(problem);
    if (code == ZIP_ER_MEMORY) return el_fail_nomem(err, "reading its zip archive");
    if (code == ZIP_ER_NOZIP)
        return el_fail(err, EL_DAMAGED,
                       "it is truncated or damaged: the list at the end of its zip archive is "
                       "missing, as after a download or a save that was cut short");
    return el_fail(err, code == ZIP_ER_READ ? EL_IO : EL_DAMAGED,
                   "its zip archive is damaged or unreadable: %s", zip_error_strerror(problem));
}

static el_status open_archive(el_input *input, zip_error_t *problem, el_error *err)
{
    FILE *file = fdopen(input->fd, "rb");
    if (!file) return el_fail_errno(err, EL_IO, "cannot read it");
    input->fd = -1;
    zip_source_t *source =
        zip_source_filep_create(file, input->start, (zip_int64_t)input->bytes, problem);
    if (!source) (void)fclose(file);
    input->zip = source ? zip_open_from_source(source, ZIP_RDONLY, problem) : NULL;
    if (input->zip) return EL_OK;
    zip_source_free(source);
    return fail_zip(problem, err);
}

el_status el_input_unzip(el_input *input, size_t *out_entries, el_error *err)
{
    zip_error_t problem;
    zip_error_init(&problem);
    el_status status = open_archive(input, &problem, err);
    zip_error_fini(&problem);
    EL_TRY(status);
    *out_entries = (size_t)zip_get_num_entries(input->zip, 0);
    input->checked = calloc(*out_entries + 1, sizeof *input->checked);
    return input->checked ? EL_OK : el_fail_nomem(err, "reading its zip archive");
}

el_status el_input_entry(el_input *input, size_t index, const char **out_name, el_region *out,
                         el_error *err)
{
    zip_stat_t entry;
    if (zip_stat_index(input->zip, index, ZIP_FL_ENC_RAW, &entry) != 0)
        return fail_zip(zip_get_error(input->zip), err);
    uint64_t limit =
        entry.comp_method == ZIP_CM_STORE ? input->bytes : el_input_unpacked_limit(input);
    if (entry.size > limit)
        return el_fail(err, EL_DAMAGED,
                       "its entry %.100s claims %" PRIu64 " bytes, in a file of %" PRIu64,
                       entry.name, (uint64_t)entry.size, input->bytes);
    *out_name = entry.name;
    *out = (el_region){index, entry.size};
    return EL_OK;
}

static el_status read_on(el_input *input, uint8_t *out, size_t count, el_error *err)
{
    bool stored = input->entry.comp_method == ZIP_CM_STORE;
    EL_TRY(spend(input, (uint64_t)count * (stored ? 1 : EFFORT_PER_INFLATED_BYTE), err));
    while (count > 0) {
        zip_int64_t got = zip_fread(input->file, out, count);
        if (got < 0) return fail_zip(zip_file_get_error(input->file), err);
        if (got == 0)
            return el_fail(err, EL_DAMAGED,
                           "it is truncated or damaged: its entry %.100s ends early",
                           input->entry.name);
        input->position += (uint64_t)got;
        out += got;
        count -= (size_t)got;
    }
    return EL_OK;
}

static el_status open_entry(el_input *input, uint64_t index, el_error *err)
{
    close_entry(input);
    if (zip_stat_index(input->zip, index, ZIP_FL_ENC_RAW, &input->entry) != 0)
        return fail_zip(zip_get_error(input->zip), err);
    /* Opened as it is, a stored entry can be sought in, and is not held to a checksum of 0. */
    bool stored = input->entry.comp_method == ZIP_CM_STORE;
    input->file = zip_fopen_index(input->zip, index, stored ? ZIP_FL_COMPRESSED : 0);
    input->position = 0;
    return input->file ? EL_OK : fail_zip(zip_get_error(input->zip), err);
}

static el_status seek_entry(el_input *input, uint64_t index, uint64_t offset, el_error *err)
{
    if (!input->file || input->entry.index != index || offset < input->position)
        EL_TRY(open_entry(input, index, err));
    if (input->entry.comp_method == ZIP_CM_STORE && offset != input->position) {
        if (zip_fseek(input->file, (zip_int64_t)offset, SEEK_SET) != 0)
            return fail_zip(zip_file_get_error(input->file), err);
        input->position = offset;
    }
    uint8_t piece[PIECE_BYTES];
    while (input->position < offset)
        EL_TRY(read_on(input, piece, EL_MIN(sizeof piece, offset - input->position), err));
    return EL_OK;
}

/* PyTorch can be told to leave the checksums out, and then writes zeros. */
static el_status judge_checksum(el_input *input, uLong checksum, el_error *err)
{
    if (input->entry.crc != 0 && input->entry.crc != checksum)
        return el_fail(err, EL_DAMAGED, "it is damaged: its entry %.100s fails its checksum",
                       input->entry.name);
    input->checked[input->entry.index] = true;
    return EL_OK;
}

static el_status check_entry(el_input *input, el_region region, el_error *err)
{
    EL_TRY(seek_entry(input, region.start, 0, err));
    uint8_t piece[PIECE_BYTES];
    uLong checksum = 0;
    while (input->position < region.bytes) {
        size_t count = EL_MIN(sizeof piece, region.bytes - input->position);
        EL_TRY(read_on(input, piece, count, err));
        checksum = crc32_z(checksum, piece, count);
    }
    return judge_checksum(input, checksum, err);
}

bool el_input_has_checksum(el_input *input, el_region entry)
{
    zip_stat_t facts;
    return zip_stat_index(input->zip, entry.start, ZIP_FL_ENC_RAW, &facts) == 0 && facts.crc != 0;
}

el_status el_input_check_all(el_input *input, bool *checksummed, el_error *err)
{
    if (input->assembler)
        return input->assembler->check_all(input->assembler_user, checksummed, err);
    *checksummed &= input->zip != NULL;
    for (size_t i = 0; input->zip && i < (size_t)zip_get_num_entries(input->zip, 0); i++) {
        const char *name;
        el_region entry;
        EL_TRY(el_input_entry(input, i, &name, &entry, err));
        if (entry.bytes == 0) continue;
        if (!input->checked[i]) EL_TRY(check_entry(input, entry, err));
        *checksummed &= el_input_has_checksum(input, entry);
    }
    return EL_OK;
}

static el_status read_entry(el_input *input, el_region region, uint64_t offset, uint8_t *out,
                            size_t count, el_error *err)
{
    const bool *checked = &input->checked[region.start];
    if (!*checked && count < region.bytes) EL_TRY(check_entry(input, region, err));
    EL_TRY(seek_entry(input, region.start, offset, err));
    EL_TRY(read_on(input, out, count, err));
    return *checked ? EL_OK : judge_checksum(input, crc32_z(0, out, count), err);
}

static el_status read_file(int fd, uint64_t offset, uint8_t *out, size_t count, el_error *err)
{
    for (size_t done = 0; done < count;) {
        ssize_t got = pread(fd, out + done, count - done, (off_t)(offset + done));
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return el_fail_errno(err, EL_IO, "cannot read it");
        if (got == 0) return el_fail(err, EL_DAMAGED, "it was truncated while it was being read");
        done += (size_t)got;
    }
    return EL_OK;
}

el_status el_input_read(el_input *input, el_region region, uint64_t offset, void *out, size_t count,
                        el_error *err)
{
    EL_ASSERT(holds(region.bytes, offset, count));
    if (count == 0) return EL_OK;
    EL_TRY(spend(input, EFFORT_PER_READ + (input->zip ? 0 : count), err));
    if (input->assembler && count < region.bytes)
        return el_fail(err, EL_DAMAGED, "it is a view of a tensor that is stored in pieces");
    if (input->assembler) return input->assembler->read(input->assembler_user, region, out, err);
    if (input->zip) return read_entry(input, region, offset, out, count, err);
    if (!input->memory)
        return read_file(input->fd, input->start + region.start + offset, out, count, err);
    memcpy(out, input->memory + region.start + offset, count);
    return EL_OK;
}

el_status el_stream_skip(el_stream *stream, uint64_t count, el_error *err)
{
    if (!holds(stream->region.bytes, stream->position, count))
        return el_fail(err, EL_DAMAGED,
                       "it is truncated or damaged: %" PRIu64 " more bytes should follow at byte "
                       "%" PRIu64 " of %" PRIu64,
                       count, stream->position, stream->region.bytes);
    stream->position += count;
    return EL_OK;
}

el_status el_stream_read(el_stream *stream, void *out, size_t count, el_error *err)
{
    uint64_t next = stream->position;
    if (++stream->reads > STREAM_READ_LIMIT)
        return el_fail(err, EL_DAMAGED, "its pickle has more than %d instructions and arguments",
                       STREAM_READ_LIMIT);
    EL_TRY(el_stream_skip(stream, count, err));
    for (uint8_t *to = out; next < stream->position;) {
        if (next >= stream->buffer_end) {
            size_t piece = EL_MIN(sizeof stream->buffer, stream->region.bytes - next);
            EL_TRY(el_input_read(stream->input, stream->region, next, stream->buffer, piece, err));
            stream->buffer_start = next;
            stream->buffer_end = next + piece;
        }
        size_t taken = EL_MIN(stream->position, stream->buffer_end) - next;
        memcpy(to, stream->buffer + (next - stream->buffer_start), taken);
        to += taken;
        next += taken;
    }
    return EL_OK;
}

el_status el_stream_number(el_stream *stream, size_t bytes, uint64_t *out, el_error *err)
{
    uint8_t encoded[sizeof *out] = {0};
    EL_ASSERT(bytes <= sizeof encoded);
    EL_TRY(el_stream_read(stream, encoded, bytes, err));
    *out = el_get_u64(encoded);
    return EL_OK;
}
