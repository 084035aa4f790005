#include "storage/torch/chunks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/store/folder.h"
#include "storage/torch/buffer.h"
#include "storage/torch/tensor.h"

struct el_chunks {
    el_path folder;
    json_t *files; /* their lengths, by their names, which the chunks point to */
    uint64_t file_bytes;
    uint64_t claimed_bytes;
    el_layout tensors;
    el_buffer chunks; /* of el_chunk */
    el_buffer ends;   /* of size_t: for each tensor, the number of the chunk after its last */
    bool *read;       /* for each tensor, once one has been */
    bool lacks_checksums;
};

el_chunks *el_chunks_create(const char *folder)
{
    el_chunks *chunks = calloc(1, sizeof *chunks);
    if (!chunks) return NULL;
    el_copy(chunks->folder.text, sizeof chunks->folder.text, folder);
    chunks->tensors.is_foreign = true;
    chunks->files = json_object();
    return chunks;
}

static void destroy(void *user)
{
    el_chunks *chunks = user;
    json_decref(chunks->files);
    el_layout_deinit(&chunks->tensors);
    free(chunks->chunks.bytes);
    free(chunks->ends.bytes);
    free(chunks->read);
    free(chunks);
}

uint64_t el_chunks_file_bytes(const el_chunks *chunks)
{
    return chunks->file_bytes;
}

static el_status measure_file(el_chunks *chunks, const char *name, el_error *err)
{
    el_path path;
    uint64_t bytes;
    if (!el_stays_in_folder(name))
        return el_fail(err, EL_DAMAGED, "\"%.200s\" is no file within its folder", name);
    EL_TRY(el_path_join(&path, chunks->folder.text, name, err));
    EL_TRY(el_stored_length(path.text, &bytes, err));
    if (json_object_set_new_nocheck(chunks->files, name, json_integer((json_int_t)bytes)) != 0)
        return el_fail_nomem(err, "listing its files");
    chunks->file_bytes += bytes;
    return EL_OK;
}

/* Also gives the place a name that lives as long as the chunks do. */
static el_status check_place(el_chunks *chunks, el_item_place *place, el_error *err)
{
    if (!json_object_get(chunks->files, place->file))
        EL_TRY(measure_file(chunks, place->file, err));
    place->file = json_object_iter_key(json_object_iter_at(chunks->files, place->file));
    uint64_t bytes = (uint64_t)el_json_integer(chunks->files, place->file);
    if (place->archive.bytes == 0 || place->archive.start > bytes ||
        place->archive.bytes > bytes - place->archive.start)
        return el_fail(err, EL_DAMAGED,
                       "%s is truncated: it should have %" PRIu64 " bytes at byte %" PRIu64
                       ", but ends at %" PRIu64,
                       place->file, place->archive.bytes, place->archive.start, bytes);
    /* Or a small checkpoint could make us read one archive without end. */
    chunks->claimed_bytes += place->archive.bytes;
    if (chunks->claimed_bytes <= chunks->file_bytes) return EL_OK;
    return el_fail(err, EL_DAMAGED, "its items overlap in %s", place->file);
}

static size_t count_chunks(const el_chunks *chunks)
{
    return chunks->chunks.count / sizeof(el_chunk);
}

static const el_chunk *chunk_at(const el_chunks *chunks, size_t number)
{
    return (const el_chunk *)(const void *)chunks->chunks.bytes + number;
}

static size_t first_chunk(const el_chunks *chunks, size_t tensor)
{
    return tensor ? ((const size_t *)(const void *)chunks->ends.bytes)[tensor - 1] : 0;
}

el_status el_chunks_add(el_chunks *chunks, const el_chunk *chunk, el_error *err)
{
    el_chunk added = *chunk;
    if (count_chunks(chunks) == EL_CHUNK_LIMIT)
        return el_fail(err, EL_DAMAGED, "it has more than %d chunks", EL_CHUNK_LIMIT);
    EL_TRY(check_place(chunks, &added.place, err));
    el_buffer_put(&chunks->chunks, &added, sizeof added);
    return chunks->chunks.failed ? el_fail_nomem(err, "listing its chunks") : EL_OK;
}

static el_tensor_info form_of(const el_chunk *chunk, const el_tensor_info *tensor)
{
    el_tensor_info form = {
        .dtype = tensor->dtype, .dims = tensor->dims, .bytes = el_dtype_bytes(tensor->dtype)};
    for (size_t dim = 0; dim < tensor->dims; dim++)
        form.bytes *= form.shape[dim] = chunk->sizes[dim];
    return form;
}

el_status el_chunks_end_tensor(el_chunks *chunks, const el_tensor_info *given, el_region *out,
                               el_error *err)
{
    size_t number = chunks->tensors.count;
    el_status status = el_layout_add(&chunks->tensors, given, err);
    if (status != EL_OK) return err->status = status == EL_INVALID ? EL_DAMAGED : status;
    const el_tensor_info *tensor = &chunks->tensors.tensors[number];
    size_t end = count_chunks(chunks);
    size_t covered = 0;
    for (size_t i = first_chunk(chunks, number); i < end && covered <= tensor->bytes; i++) {
        const el_chunk *chunk = chunk_at(chunks, i);
        for (size_t dim = 0; dim < tensor->dims; dim++)
            if (chunk->offsets[dim] > tensor->shape[dim] ||
                chunk->sizes[dim] > tensor->shape[dim] - chunk->offsets[dim])
                return el_fail(err, EL_DAMAGED, "a chunk lies outside it");
        covered += form_of(chunk, tensor).bytes;
    }
    if (covered != tensor->bytes)
        return el_fail(err, EL_DAMAGED, "its chunks hold %zu bytes, not its %zu", covered,
                       tensor->bytes);
    el_buffer_put(&chunks->ends, &end, sizeof end);
    *out = (el_region){number, tensor->bytes};
    return chunks->ends.failed ? el_fail_nomem(err, "listing its chunks") : EL_OK;
}

/* Close the file even if this fails. */
static el_status open_item(const el_chunks *chunks, const el_item_place *place, el_torch_file *file,
                           el_error *err)
{
    el_path path;
    EL_TRY(el_path_join(&path, chunks->folder.text, place->file, err));
    EL_TRY(el_input_open_part(path.text, place->archive, &file->input, err));
    return el_torch_read_zip(file, err);
}

/* Checks whatever of it has not been read. Returns the outcome. */
static el_status close_item(el_chunks *chunks, const el_item_place *place, el_torch_file *file,
                            el_status status, el_error *err)
{
    bool checksummed = true;
    if (status == EL_OK) status = el_input_check_all(file->input, &checksummed, err);
    chunks->lacks_checksums |= !checksummed;
    el_input_close(file->input);
    el_torch_file_deinit(file);
    if (status != EL_OK)
        el_error_prefix(err, "%s, from byte %" PRIu64, place->file, place->archive.start);
    return status;
}

el_status el_chunks_read_value(el_chunks *chunks, const el_item_place *given, el_py_heap *heap,
                               el_py *out, el_error *err)
{
    el_item_place place = *given;
    EL_TRY(check_place(chunks, &place, err));
    el_torch_file file = {.heap = *heap};
    el_status status = open_item(chunks, &place, &file, err);
    *heap = file.heap;
    file.heap = (el_py_heap){0};
    *out = file.root;
    return close_item(chunks, &place, &file, status, err);
}

static el_status read_values(const el_torch_file *file, const el_tensor_info *form, uint8_t *out,
                             el_error *err)
{
    el_torch_tensor stored = {.obstacle = "it is no tensor"};
    if (el_torch_is_tensor(file->root)) EL_TRY(el_torch_describe(file, file->root, &stored, err));
    if (*stored.obstacle) return el_fail(err, EL_DAMAGED, "%s", stored.obstacle);
    if (!el_same(stored.info.dtype, form->dtype) || !el_same_shape(&stored.info, form) ||
        !el_placement_fits(&stored.place, form))
        return el_fail(err, EL_DAMAGED, "it is not the chunk of %s that .metadata describes",
                       el_show_form(form).text);
    return el_placement_read(file->input, &stored.place, form, out, err);
}

static el_status read_chunk(el_chunks *chunks, const el_chunk *chunk, const el_tensor_info *form,
                            uint8_t *out, el_error *err)
{
    el_torch_file file = {0};
    el_status status = open_item(chunks, &chunk->place, &file, err);
    if (status == EL_OK) status = read_values(&file, form, out, err);
    return close_item(chunks, &chunk->place, &file, status, err);
}

/* Sets `count` bits from `first` on. False if one was set already. */
static bool mark_run(uint8_t *bits, uint64_t first, uint64_t count)
{
    for (uint64_t end = first + count; first < end;) {
        uint64_t taken = EL_MIN(end - first, 8 - first % 8);
        uint8_t mask = (uint8_t)(((1U << taken) - 1) << first % 8);
        if (bits[first / 8] & mask) return false;
        bits[first / 8] |= mask;
        first += taken;
    }
    return true;
}

/* Copies a chunk to its place row by row, and marks its elements. False if it overlaps another. */
static bool place_rows(const el_tensor_info *tensor, const el_chunk *chunk, const uint8_t *values,
                       uint8_t *out, uint8_t *filled)
{
    size_t width = el_dtype_bytes(tensor->dtype);
    size_t last = tensor->dims - 1;
    size_t row_bytes = chunk->sizes[last] * width;
    size_t rows = form_of(chunk, tensor).bytes / row_bytes;
    el_placement dense = el_placement_dense(tensor, (el_region){0});
    for (size_t row = 0; row < rows; row++) {
        uint64_t first = chunk->offsets[last];
        for (size_t dim = last, rest = row; dim-- > 0; rest /= chunk->sizes[dim])
            first += (chunk->offsets[dim] + rest % chunk->sizes[dim]) * dense.strides[dim];
        if (!mark_run(filled, first, chunk->sizes[last])) return false;
        memcpy(out + first * width, values + row * row_bytes, row_bytes);
    }
    return true;
}

static el_status place_chunk(el_chunks *chunks, const el_chunk *chunk, const el_tensor_info *tensor,
                             uint8_t *out, uint8_t *filled, el_error *err)
{
    el_tensor_info form = form_of(chunk, tensor);
    if (form.bytes == 0) return EL_OK;
    if (form.bytes == tensor->bytes) return read_chunk(chunks, chunk, &form, out, err);
    uint8_t *values = malloc(form.bytes);
    if (!values) return el_fail_nomem(err, "reading a chunk");
    el_status status = read_chunk(chunks, chunk, &form, values, err);
    if (status == EL_OK && !place_rows(tensor, chunk, values, out, filled))
        status = el_fail(err, EL_DAMAGED, "its chunks overlap");
    free(values);
    return status;
}

static el_status read_tensor(void *user, el_region region, void *out, el_error *err)
{
    el_chunks *chunks = user;
    const el_tensor_info *tensor = &chunks->tensors.tensors[region.start];
    if (!chunks->read) chunks->read = calloc(chunks->tensors.count, sizeof *chunks->read);
    uint8_t *filled = calloc(tensor->bytes / el_dtype_bytes(tensor->dtype) / 8 + 1, 1);
    el_status status = chunks->read && filled ? EL_OK : el_fail_nomem(err, "reading a tensor");
    size_t end = first_chunk(chunks, region.start + 1);
    for (size_t i = first_chunk(chunks, region.start); status == EL_OK && i < end; i++)
        status = place_chunk(chunks, chunk_at(chunks, i), tensor, out, filled, err);
    free(filled);
    if (status == EL_OK) chunks->read[region.start] = true;
    return status;
}

static el_status check_all(void *user, bool *checksummed, el_error *err)
{
    el_chunks *chunks = user;
    for (size_t tensor = 0; tensor < chunks->tensors.count; tensor++) {
        if (chunks->read && chunks->read[tensor]) continue;
        for (size_t i = first_chunk(chunks, tensor); i < first_chunk(chunks, tensor + 1); i++) {
            const el_item_place *place = &chunk_at(chunks, i)->place;
            el_torch_file file = {0};
            EL_TRY(close_item(chunks, place, &file, open_item(chunks, place, &file, err), err));
        }
    }
    *checksummed &= !chunks->lacks_checksums;
    return EL_OK;
}

const el_assembler el_chunks_assembler = {read_tensor, check_all, destroy};
