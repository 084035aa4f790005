#include "storage/weights/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/net.h"
#include "common/base/text.h"

enum { WIDEST_ELEMENT_BYTES = 8 };

/* Gives the tensors in the order of the file. The format allows no padding between them, so the
 * widest types go first, which leaves every tensor aligned. */
typedef struct {
    const el_layout *layout;
    bool with_optimizer;
    size_t element_bytes;
    size_t next;
} file_order;

static const el_tensor_info *next_tensor(file_order *order)
{
    for (; order->element_bytes > 0; order->element_bytes /= 2, order->next = 0) {
        while (order->next < order->layout->count) {
            const el_tensor_info *tensor = &order->layout->tensors[order->next++];
            if ((tensor->role == EL_ROLE_MODEL ||
                 (tensor->role == EL_ROLE_OPTIMIZER && order->with_optimizer)) &&
                el_dtype_bytes(tensor->dtype) == order->element_bytes)
                return tensor;
        }
    }
    return NULL;
}

static el_status describe_tensors(file_order order, json_t *header, el_error *err)
{
    json_int_t begin = 0;
    for (const el_tensor_info *tensor = next_tensor(&order); tensor; tensor = next_tensor(&order)) {
        if (el_same(tensor->name, EL_SAFETENSORS_METADATA))
            return el_fail(err, EL_INVALID,
                           "safetensors cannot hold a tensor named " EL_SAFETENSORS_METADATA);
        json_int_t end = begin + (json_int_t)tensor->bytes;
        el_tensor_info form = *tensor;
        if (el_same(form.dtype, EL_DTYPE_F4_PAIR)) {
            if (form.dims == 0)
                return el_fail(err, EL_INVALID,
                               "safetensors cannot hold %s, a pair of 4-bit floats without "
                               "dimensions; export to a .pt file",
                               form.name);
            form.dtype = EL_SAFETENSORS_F4;
            form.shape[form.dims - 1] *= 2;
        }
        json_t *entry = json_pack("{s:s, s:o, s:[II]}", "dtype", form.dtype, "shape",
                                  el_shape_to_json(&form), "data_offsets", begin, end);
        if (json_object_set_new(header, tensor->name, entry) != 0)
            return el_fail_nomem(err, "listing the tensors");
        begin = end;
    }
    return EL_OK;
}

static bool put_count(json_t *metadata, const char *key, int64_t count)
{
    return count < 0 || json_object_set_new(metadata, key, json_sprintf("%" PRId64, count)) == 0;
}

static bool put_json(json_t *metadata, const char *key, const json_t *value)
{
    if (!value) return true;
    char *text = json_dumps(value, JSON_COMPACT);
    bool whole = json_object_set_new(metadata, key, json_string(text)) == 0;
    free(text);
    return whole;
}

static bool describe_training(const el_weights *weights, json_t *metadata)
{
    if (weights->order_is_assumed &&
        json_object_set_new(metadata, EL_SAFETENSORS_ORDER, json_string("assumed")) != 0)
        return false;
    return put_json(metadata, EL_SAFETENSORS_GROUPS, weights->groups) &&
           put_count(metadata, "epoch", weights->progress.epoch) &&
           put_count(metadata, "step", weights->progress.step);
}

static el_status encode_header(const el_weights *weights, file_order order, char **out,
                               el_error *err)
{
    /* Hugging Face's loaders refuse a file that does not say whose conventions it follows. */
    json_t *header = json_pack("{s:{s:s}}", EL_SAFETENSORS_METADATA, "format", "pt");
    el_status status = describe_tensors(order, header, err);
    json_t *metadata = json_object_get(header, EL_SAFETENSORS_METADATA);
    bool whole = put_json(metadata, EL_CLASS_NAMES, weights->class_names) &&
                 (!order.with_optimizer || describe_training(weights, metadata));
    *out = status == EL_OK && whole ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return status == EL_OK && !*out ? el_fail_nomem(err, "listing the tensors") : status;
}

static el_status write_header(el_atomic_file *draft, const char *header, el_error *err)
{
    size_t header_bytes = strlen(header);
    size_t padding = -header_bytes % WIDEST_ELEMENT_BYTES;
    uint8_t length[sizeof(uint64_t)];
    el_put_u64(length, header_bytes + padding);
    EL_TRY(el_atomic_file_write(draft, length, sizeof length, err));
    EL_TRY(el_atomic_file_write(draft, header, header_bytes, err));
    return el_atomic_file_write(draft, "       ", padding, err);
}

el_status el_safetensors_write(el_atomic_file *draft, el_weights *weights, bool with_optimizer,
                               uint8_t *buffer, el_error *err)
{
    file_order order = {&weights->layout, with_optimizer, WIDEST_ELEMENT_BYTES, 0};
    char *header;
    EL_TRY(el_weights_check_whole(weights, "safetensors", err));
    EL_TRY(encode_header(weights, order, &header, err));
    el_status status = write_header(draft, header, err);
    free(header);
    EL_TRY(status);
    for (const el_tensor_info *tensor = next_tensor(&order); tensor; tensor = next_tensor(&order)) {
        EL_TRY(el_weights_read(weights, (size_t)(tensor - weights->layout.tensors), buffer, err));
        EL_TRY(el_atomic_file_write(draft, buffer, tensor->bytes, err));
    }
    return EL_OK;
}
