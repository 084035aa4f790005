#include "trainer/core/group/transport.h"

#include "common/base/sort.h"
#include "trainer/comm/tree.h"

static el_status find_shared_place(const el_device *device, el_links *links, el_wait *wait,
                                   bool *shared, el_error *err)
{
    uint64_t places[EL_MAX_WORLD] = {0};
    places[links->rank] = device->comm_place;
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, places, links->world, wait, err));
    el_sort_u64(places, links->world);
    *shared = false;
    for (size_t i = 1; i < links->world; i++)
        *shared |= places[i] == places[i - 1];
    return EL_OK;
}

el_status el_transport_agree(const el_device *device, el_links *links, el_wait *wait,
                             el_transport *transport, el_error *err)
{
    static const char *const objections[] = {
        [EL_OBJECTION_LEAVING] = "a worker is about to leave",
        [EL_OBJECTION_WORN_OUT] = "a worker can no longer use NCCL, and is about to be replaced",
        [EL_OBJECTION_FAILING] =
            "NCCL keeps failing among these workers; NCCL_DEBUG=WARN shows more",
        [EL_OBJECTION_OUTDATED] =
            "NCCL is older than 2.27; PyTorch 2.8 and later bring a newer one"};
    enum { FAMILY, NOT_FAMILY, OBJECTION, SPANS_MACHINES, BUCKET_BYTES, COUNT };
    uint64_t most[COUNT] = {[FAMILY] = device->comm_family,
                            [NOT_FAMILY] = ~device->comm_family,
                            [OBJECTION] = transport->objection,
                            [SPANS_MACHINES] = transport->spans_machines,
                            [BUCKET_BYTES] = transport->bucket_bytes};
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, most, COUNT, wait, err));
    uint64_t least_family = ~most[NOT_FAMILY];
    bool shared = false;
    if (least_family != 0) EL_TRY(find_shared_place(device, links, wait, &shared, err));

    transport->spans_machines = most[SPANS_MACHINES];
    transport->bucket_bytes = most[BUCKET_BYTES];
    transport->objection = (el_objection)EL_MIN(most[OBJECTION], EL_COUNT(objections) - 1);
    transport->obstacle = most[FAMILY] != 0 ? objections[transport->objection] : NULL;
    if (least_family != most[FAMILY])
        transport->obstacle = least_family == 0 ? "the group has both CPU and GPU workers"
                                                : "the workers have different versions of NCCL";
    else if (shared)
        transport->obstacle = "two workers share a GPU";
    return EL_OK;
}
