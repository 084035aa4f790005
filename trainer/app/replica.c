#include "trainer/app/replica.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "storage/weights/differences.h"
#include "trainer/app/backends.h"
#include "trainer/bridge/errors.h"

enum { SLOT_NAME_BYTES = EL_TENSOR_NAME_BYTES + 32 };

struct el_replica {
    el_model *model;
    elastic_tensor *tensors;
    size_t count;
    char (*slot_names)[SLOT_NAME_BYTES]; /* by the index of their tensor */
};

static elastic_tensor model_tensor(const el_model *model, const el_tensor *tensor)
{
    elastic_tensor listed = {.name = tensor->name, .role = ELASTIC_MODEL, .dims = tensor->dims};
    memcpy(listed.shape, tensor->shape, tensor->dims * sizeof *listed.shape);
    bool counts = tensor->purpose == EL_COUNTER;
    listed.dtype = counts ? "I64" : "F32";
    listed.memory = counts ? ELASTIC_HOST : el_backend_public_memory(model->backend);
    listed.data =
        counts ? (const void *)&model->counters[tensor->layer] : el_model_values(model, tensor);
    return listed;
}

static void list_slot(el_replica *replica, const el_tensor *parameter,
                      const el_optimizer_slot *slot)
{
    char *name = replica->slot_names[replica->count];
    el_format(name, SLOT_NAME_BYTES, "optimizer/%s/%s", parameter->name, slot->name);
    elastic_tensor listed = slot->is_count
                                ? (elastic_tensor){.dtype = "F32", .memory = ELASTIC_HOST}
                                : model_tensor(replica->model, parameter);
    listed.name = name;
    listed.role = ELASTIC_OPTIMIZER;
    listed.data = slot->values;
    replica->tensors[replica->count++] = listed;
}

static el_status list_tensors(el_replica *replica, const el_optimizer *optimizer, el_error *err)
{
    const el_graph *graph = replica->model->graph;
    size_t limit = graph->tensor_count + EL_SLOTS_LIMIT * graph->gradient_count + 1;
    replica->tensors = calloc(limit, sizeof *replica->tensors);
    replica->slot_names = calloc(limit, sizeof *replica->slot_names);
    if (!replica->tensors || !replica->slot_names)
        return el_fail_nomem(err, "listing the model's tensors");
    for (size_t i = 0; i < graph->tensor_count; i++)
        replica->tensors[replica->count++] = model_tensor(replica->model, &graph->tensors[i]);
    for (size_t i = 0; i < graph->gradient_count; i++) {
        el_optimizer_slot slots[EL_SLOTS_LIMIT];
        size_t count = el_optimizer_slots(optimizer, i, slots);
        for (size_t j = 0; j < count; j++)
            list_slot(replica, graph->yields[i], &slots[j]);
    }
    return EL_OK;
}

el_status el_replica_create(el_model *model, const el_optimizer *optimizer, el_replica **out,
                            el_error *err)
{
    el_replica *replica = calloc(1, sizeof *replica);
    if (!replica) return el_fail_nomem(err, "listing the model's tensors");
    replica->model = model;
    el_status status = list_tensors(replica, optimizer, err);
    if (status != EL_OK) {
        el_replica_destroy(replica);
        return status;
    }
    *out = replica;
    return EL_OK;
}

void el_replica_destroy(el_replica *replica)
{
    if (!replica) return;
    free(replica->slot_names);
    free(replica->tensors);
    free(replica);
}

/* Two lists nearly always have the same order, so the search starts at `likely`. */
static const elastic_tensor *find_tensor(const elastic_tensor *tensors, size_t count,
                                         const char *name, size_t likely)
{
    for (size_t i = 0; i < count; i++)
        if (el_same(tensors[(likely + i) % count].name, name))
            return &tensors[(likely + i) % count];
    return NULL;
}

static bool same_form(const elastic_tensor *a, const elastic_tensor *b)
{
    return el_same(a->dtype, b->dtype) && a->dims == b->dims &&
           memcmp(a->shape, b->shape, a->dims * sizeof *a->shape) == 0;
}

/* Returns `out`, or NULL for NULL. */
static const el_tensor_info *form_of(const elastic_tensor *tensor, el_tensor_info *out)
{
    _Static_assert(sizeof out->shape == sizeof tensor->shape, "both hold any shape");
    if (!tensor) return NULL;
    *out = (el_tensor_info){.dtype = tensor->dtype, .dims = tensor->dims};
    memcpy(out->shape, tensor->shape, sizeof out->shape);
    return out;
}

static void add_difference(el_differences *list, const char *name, const elastic_tensor *ours,
                           const elastic_tensor *theirs)
{
    el_tensor_info forms[2];
    el_differences_add(list, name, form_of(ours, &forms[0]), form_of(theirs, &forms[1]));
}

/* Unlike el_weights_fit this converts and renames nothing, as a state must arrive bit for bit. */
static el_status check_fit(const el_replica *replica, const elastic_state *state, el_error *err)
{
    el_differences list = el_differences_begin(err);
    for (size_t i = 0; i < replica->count; i++) {
        const elastic_tensor *ours = &replica->tensors[i];
        const elastic_tensor *theirs =
            find_tensor(state->tensors, state->tensor_count, ours->name, i);
        if (theirs ? !same_form(ours, theirs) : ours->role == ELASTIC_MODEL)
            add_difference(&list, ours->name, ours, theirs);
    }
    for (size_t i = 0; i < state->tensor_count; i++) {
        const elastic_tensor *theirs = &state->tensors[i];
        if (theirs->role == ELASTIC_MODEL &&
            !find_tensor(replica->tensors, replica->count, theirs->name, i))
            add_difference(&list, theirs->name, NULL, theirs);
    }
    return el_differences_end(&list);
}

static size_t bytes_of(const elastic_tensor *tensor)
{
    size_t bytes = el_same(tensor->dtype, "I64") ? sizeof(int64_t) : sizeof(float);
    for (size_t i = 0; i < tensor->dims; i++)
        bytes *= tensor->shape[i];
    return bytes;
}

static el_status fill(const el_model *model, const elastic_tensor *to, const void *from,
                      elastic_memory memory, el_error *err)
{
    const el_backend_ops *ops = model->backend->ops;
    void *target = (void *)to->data;
    if (to->memory != ELASTIC_HOST)
        return (memory == ELASTIC_HOST ? ops->upload : ops->copy)(model->lane, target, from,
                                                                  bytes_of(to), err);
    if (memory != ELASTIC_HOST) return ops->download(model->lane, target, from, bytes_of(to), err);
    memcpy(target, from, bytes_of(to));
    return EL_OK;
}

static el_status clear(const el_model *model, const elastic_tensor *tensor, el_error *err)
{
    void *zeros = calloc(1, bytes_of(tensor));
    if (!zeros) return el_fail_nomem(err, "clearing the optimizer's state");
    el_status status = fill(model, tensor, zeros, ELASTIC_HOST, err);
    free(zeros);
    return status;
}

static el_status copy_in(el_replica *replica, const elastic_state *state, bool weights_only,
                         el_error *err)
{
    EL_TRY(check_fit(replica, state, err));
    el_model *model = replica->model;
    size_t missing = 0;
    for (size_t i = 0; i < (weights_only ? model->graph->tensor_count : replica->count); i++) {
        const elastic_tensor *to = &replica->tensors[i];
        const elastic_tensor *from = find_tensor(state->tensors, state->tensor_count, to->name, i);
        missing += !from;
        if (from && from->data == to->data) continue; /* it was placed */
        EL_TRY(from ? fill(model, to, from->data, from->memory, err) : clear(model, to, err));
    }
    if (missing > 0)
        el_warn("the restored state lacks %zu of the optimizer's tensors, such as momentum; those "
                "start from zero",
                missing);
    el_model_changed(model, true);
    return EL_OK;
}

static elastic_status adopt(void *user, const elastic_state *state, bool weights_only,
                            elastic_error *library_err)
{
    el_error err;
    return el_error_to_public(copy_in(user, state, weights_only, &err), &err, library_err);
}

static elastic_status describe(void *user, elastic_state *out, elastic_error *err)
{
    (void)err;
    const el_replica *replica = user;
    *out = (elastic_state){.tensors = replica->tensors, .tensor_count = replica->count};
    return ELASTIC_OK;
}

elastic_status el_replica_place(void *user, elastic_tensor *tensor, elastic_error *err)
{
    (void)err;
    const el_replica *replica = user;
    const elastic_tensor *ours = find_tensor(replica->tensors, replica->count, tensor->name, 0);
    if (ours && el_same(ours->dtype, tensor->dtype) && ours->dims == tensor->dims &&
        memcmp(ours->shape, tensor->shape, ours->dims * sizeof *ours->shape) == 0) {
        tensor->data = ours->data;
        tensor->memory = ours->memory;
    }
    return ELASTIC_OK;
}

elastic_callbacks el_replica_callbacks(el_replica *replica)
{
    return (elastic_callbacks){.describe = describe, .adopt = adopt, .user = replica};
}
