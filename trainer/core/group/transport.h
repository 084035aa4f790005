/* Which communicator a group uses. */
#ifndef EL_CORE_GROUP_TRANSPORT_H
#define EL_CORE_GROUP_TRANSPORT_H

#include "trainer/core/sum/device.h"

/* A rank's own reason not to use its device's communicator. The highest of any rank's counts. */
typedef enum {
    EL_NO_OBJECTION,
    EL_OBJECTION_LEAVING, /* the group will last for one vote only */
    EL_OBJECTION_WORN_OUT,
    EL_OBJECTION_FAILING, /* it has failed time and again with these very members */
    EL_OBJECTION_OUTDATED,
} el_objection;

/* This rank's wishes, and then the group's. */
typedef struct {
    el_objection objection;
    bool spans_machines;  /* as the ring does */
    size_t bucket_bytes;  /* 0 for the usual; the largest counts */
    const char *obstacle; /* NULL if the devices' own communicator can be used, or else why not */
} el_transport;

/* Has the ranks compare their devices, and leaves `transport` the same on every rank. */
el_status el_transport_agree(const el_device *device, el_links *links, el_wait *wait,
                             el_transport *transport, el_error *err);

/* The TCP ring for any device: its buffers pass through host memory. Ranks may differ in their
 * devices. Otherwise as el_comm_create_tcp. */
el_status el_comm_create_staged(const el_device *device, el_links *links, size_t max_chunk_bytes,
                                el_wait *wait, el_comm **out, el_error *err);

#endif
