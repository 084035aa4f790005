/* The TCP ring for a device whose memory the host cannot read: copy out, exchange, copy back. */
#include <stdlib.h>

#include "trainer/core/group/transport.h"

typedef struct {
    el_comm base;
    const el_device *device;
    const el_links *links;
    el_comm *ring;
    void *host; /* pinned */
    size_t capacity;

    /* What goes back to the device once the ring is done. */
    void *to;
    const void *from;
    size_t bytes;
} staged;

static el_status reserve(staged *self, size_t bytes, el_error *err)
{
    if (self->host && bytes <= self->capacity) return EL_OK;
    self->device->release_pinned(self->device, self->host);
    self->host = NULL;
    self->capacity = bytes;
    return self->device->allocate_pinned(self->device, bytes, &self->host, err);
}

/* The input of every rank's chunk, and then this rank's output. */
static size_t reduction_bytes(const staged *self, size_t chunk_bytes)
{
    return (self->links->world + 1) * chunk_bytes;
}

static void expect(staged *self, void *to, const void *from, size_t bytes)
{
    self->to = to;
    self->from = from;
    self->bytes = bytes;
}

static el_status reduce_scatter_start(el_comm *comm, const void *in, void *out, size_t chunk,
                                      size_t width, el_error *err)
{
    staged *self = (staged *)comm;
    size_t bytes = self->links->world * chunk * width;
    EL_TRY(reserve(self, reduction_bytes(self, chunk * width), err));
    uint8_t *host = self->host;
    EL_TRY(self->device->copy(self->device, host, in, bytes, err));
    expect(self, out, host + bytes, chunk * width);
    return self->ring->ops->reduce_scatter_start(self->ring, host, host + bytes, chunk, width, err);
}

static el_status all_gather_start(el_comm *comm, void *buffer, size_t chunk_bytes, el_error *err)
{
    staged *self = (staged *)comm;
    size_t bytes = self->links->world * chunk_bytes;
    size_t ours = self->links->rank * chunk_bytes;
    EL_TRY(reserve(self, bytes, err));
    EL_TRY(self->device->copy(self->device, (uint8_t *)self->host + ours, (uint8_t *)buffer + ours,
                              chunk_bytes, err));
    expect(self, buffer, self->host, bytes);
    return self->ring->ops->all_gather_start(self->ring, self->host, chunk_bytes, err);
}

static el_status reduce_start(el_comm *comm, const void *in, void *out, size_t count, size_t width,
                              el_error *err)
{
    staged *self = (staged *)comm;
    size_t bytes = count * width;
    EL_TRY(reserve(self, 2 * bytes, err));
    uint8_t *host = self->host;
    EL_TRY(self->device->copy(self->device, host, in, bytes, err));
    expect(self, out, host + bytes, self->links->rank == 0 ? bytes : 0);
    return self->ring->ops->reduce_start(self->ring, host, host + bytes, count, width, err);
}

static el_status broadcast_start(el_comm *comm, void *buffer, size_t bytes, size_t root,
                                 el_error *err)
{
    staged *self = (staged *)comm;
    bool sends = self->links->rank == root;
    EL_TRY(reserve(self, bytes, err));
    if (sends) EL_TRY(self->device->copy(self->device, self->host, buffer, bytes, err));
    expect(self, buffer, self->host, sends ? 0 : bytes);
    return self->ring->ops->broadcast_start(self->ring, self->host, bytes, root, err);
}

static el_status staged_poll(el_comm *comm, el_wait *wait, bool *done, el_error *err)
{
    staged *self = (staged *)comm;
    EL_TRY(self->ring->ops->poll(self->ring, wait, done, err));
    return *done ? self->device->copy(self->device, self->to, self->from, self->bytes, err) : EL_OK;
}

static void staged_abort(el_comm *comm)
{
    staged *self = (staged *)comm;
    if (self->ring) self->ring->ops->abort(self->ring);
    self->device->release_pinned(self->device, self->host);
    free(self);
}

el_status el_comm_create_staged(const el_device *device, el_links *links, size_t max_chunk_bytes,
                                el_wait *wait, el_comm **out, el_error *err)
{
    static const el_comm_ops ops = {reduce_scatter_start, all_gather_start, reduce_start,
                                    broadcast_start,      staged_poll,      staged_abort};
    if (device->memory == ELASTIC_HOST)
        return el_comm_create_tcp(links, max_chunk_bytes, wait, out, err);
    staged *self = malloc(sizeof *self);
    if (!self) return el_fail_nomem(err, "building the ring");
    *self = (staged){.base = {&ops}, .device = device->side, .links = links};
    el_status status = reserve(self, reduction_bytes(self, max_chunk_bytes), err);
    if (status == EL_OK)
        status = el_comm_create_tcp(links, max_chunk_bytes, wait, &self->ring, err);
    if (status != EL_OK) {
        staged_abort(&self->base);
        return status;
    }
    *out = &self->base;
    return EL_OK;
}
