#include "trainer/backend/cpu/packing.h"

#include "trainer/backend/cpu/ops.h"

struct el_packed_copy {
    el_packed_copy *next; /* this and `users` are under the cache's lock */
    size_t users;
    const void *owner;
    el_dnnl_desc layout;  /* NULL for ours */
    pthread_mutex_t lock; /* over the rest */
    uint64_t version;
    void *values;
};

static void destroy(el_packed_copy *copy)
{
    if (copy->layout) dnnl_memory_desc_destroy(copy->layout);
    free(copy->values);
    free(copy);
}

static bool same_layout(const_dnnl_memory_desc_t a, const_dnnl_memory_desc_t b)
{
    return a && b ? dnnl_memory_desc_equal(a, b) : a == b;
}

/* NULL if out of memory. */
static el_packed_copy *find_or_add(el_packed_cache *cache, const void *owner,
                                   const_dnnl_memory_desc_t layout, size_t bytes)
{
    for (el_packed_copy *copy = cache->first; owner && copy; copy = copy->next)
        if (copy->owner == owner && same_layout(copy->layout, layout)) return copy;
    el_packed_copy *copy = malloc(sizeof *copy);
    if (!copy) return NULL;
    *copy = (el_packed_copy){.next = cache->first,
                             .owner = owner,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             .values = el_allocate_aligned(bytes)};
    if (copy->values && (!layout || dnnl_memory_desc_clone(&copy->layout, layout) == dnnl_success))
        return cache->first = copy;
    destroy(copy);
    return NULL;
}

static el_status share_copy(el_packing *packing, el_packed_cache *cache, const void *owner,
                            const_dnnl_memory_desc_t layout, size_t bytes, el_error *err)
{
    packing->cache = cache;
    pthread_mutex_lock(&cache->lock);
    packing->copy = find_or_add(cache, owner, layout, bytes);
    if (packing->copy) packing->copy->users++;
    pthread_mutex_unlock(&cache->lock);
    return packing->copy ? EL_OK : el_fail_nomem(err, "making room for a copy of the weights");
}

el_status el_packing_init(el_packing *packing, const el_primitive *pass,
                          const_dnnl_memory_desc_t plain, const void *owner, el_error *err)
{
    const_dnnl_memory_desc_t layout = el_primitive_layout(pass, DNNL_ARG_WEIGHTS);
    size_t bytes = dnnl_memory_desc_get_size(layout);
    EL_TRY(share_copy(packing, pass->lane->cache, owner, layout, bytes, err));
    return el_primitive_bind_reorder(&packing->reorder, pass->lane, plain, layout, err);
}

el_status el_packing_attach(el_op *op, size_t floats, el_pack_function *pack, el_error *err)
{
    el_packing *packing = op->state = malloc(sizeof *packing);
    if (!packing) return el_fail_nomem(err, "creating a convolution");
    *packing = (el_packing){.pack = pack, .spec = &op->spec};
    return share_copy(packing, op->lane->cache, op->spec.weights_owner, NULL,
                      floats * sizeof(float), err);
}

void el_packing_detach(el_op *op)
{
    if (op->state) el_packing_deinit(op->state);
    free(op->state);
}

void el_packing_deinit(el_packing *packing)
{
    el_primitive_deinit(&packing->reorder);
    el_packed_copy *copy = packing->copy;
    if (!copy) return;
    pthread_mutex_lock(&packing->cache->lock);
    if (--copy->users == 0) {
        el_packed_copy **link = &packing->cache->first;
        while (*link != copy)
            link = &(*link)->next;
        *link = copy->next;
        destroy(copy);
    }
    pthread_mutex_unlock(&packing->cache->lock);
}

el_status el_packing_get(el_packing *packing, const el_op_values *values, const void **out,
                         el_error *err)
{
    el_packed_copy *copy = packing->copy;
    el_status status = EL_OK;
    pthread_mutex_lock(&copy->lock);
    if (copy->version != values->weights_version) {
        const void *tensors[] = {values->weight, copy->values};
        if (packing->pack)
            packing->pack(packing->spec, copy->values, values->weight);
        else
            status = el_primitive_run(&packing->reorder, tensors, err);
        copy->version = status == EL_OK ? values->weights_version : 0;
    }
    pthread_mutex_unlock(&copy->lock);
    *out = copy->values;
    return status;
}
