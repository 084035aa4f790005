/* Which steps each device has had a share in since it last passed a cross-check. Pure.
 *
 * This is part of the state, so it outlives any worker: a device whose worker is restarted, or
 * whose node comes back, still answers for those steps. A device is known by its node's id and its
 * local rank. */
#ifndef EL_CORE_CHECK_UNCHECKED_H
#define EL_CORE_CHECK_UNCHECKED_H

#include "trainer/core/check/inquiry.h"

/* Of the devices that have left, those beyond so many are forgotten, the earliest first. */
enum { EL_ABSENT_DEVICE_LIMIT = 1024 };

typedef struct {
    char node[EL_NAME_BYTES];
    uint64_t local_rank;
    uint64_t from; /* the first of those steps; or 0 */
} el_unchecked_device;

/* Zero is an empty one. */
typedef struct {
    el_unchecked_device *devices; /* those of the last group by rank, and then the absent ones */
    size_t count;
} el_unchecked;

void el_unchecked_deinit(el_unchecked *unchecked);
/* Puts the group's devices first. Call it for each group, and after each el_unchecked_read. */
el_status el_unchecked_seat(el_unchecked *unchecked, const el_inquiry *inquiry, el_error *err);
/* The group has committed `step`, which was the subject of its last inquiry. */
void el_unchecked_note_commit(el_unchecked *unchecked, const el_inquiry *inquiry, uint64_t step);

/* Where a rollback from `step` may need to go. out[0] is the last step that no unchecked work of
 * the generation's nodes has gone into. The others are the same for absent devices, the latest
 * first; or 0. */
void el_unchecked_trusted_steps(const el_unchecked *unchecked, const el_generation *generation,
                                uint64_t step, uint64_t *out, size_t count);

/* As {"node": [first step by local rank]}, which is small: every manifest has it. NULL if out of
 * memory. */
json_t *el_unchecked_to_json(const el_unchecked *unchecked);
/* For a state of `step`. Leaves out what is malformed, or beyond that step. */
el_status el_unchecked_read(el_unchecked *unchecked, json_t *nodes, uint64_t step, el_error *err);

#endif
