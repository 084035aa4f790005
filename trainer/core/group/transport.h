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
} el_objection;

/* Has the ranks compare their devices. *obstacle is NULL if they can use their devices' own
 * communicator, and otherwise says why not. Both outputs end up the same on every rank. */
el_status el_transport_agree(const el_device *device, el_links *links, el_wait *wait,
                             el_objection *objection, const char **obstacle, el_error *err);

/* The TCP ring for any device: its buffers pass through host memory. Ranks may differ in their
 * devices. Otherwise as el_comm_create_tcp. */
el_status el_comm_create_staged(const el_device *device, el_links *links, size_t max_chunk,
                                el_wait *wait, el_comm **out, el_error *err);

#endif
