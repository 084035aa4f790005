/* The round on the tree that takes a save from one stage to the next. Silence proves nothing, so
 * each writer answers in a place of its own; the shards' records travel with the answers. */
#ifndef EL_CORE_SAVE_ROLL_CALL_H
#define EL_CORE_SAVE_ROLL_CALL_H

#include "storage/shard.h"
#include "trainer/comm/links.h"
#include "trainer/core/save/duty.h"

typedef struct {
    el_shard_info info;
    bool copies_differ; /* they have equal values, but LMDB does not promise equal files */
} el_shard_record;

typedef struct {
    uint64_t stage; /* not 0; names the save, and how far this rank has come with it */
    const el_shard_duty *duty;
    el_shard_record *records; /* of every shard; those that this rank wrote are filled in */
} el_roll_answer;

/* Room for the answers, so that a rank that is short of memory can still take part. */
typedef struct {
    uint64_t words[EL_MAX_WORLD * 8];
} el_roll;

/* Every rank calls this, with the ballot's number of `shards`, and with a NULL `answer` if it is no
 * writer of such a save. If every writer gave this rank's stage, *all_present is set, and the
 * records become those of the first copies. */
el_status el_call_roll(el_links *links, el_roll *roll, size_t shards, const el_roll_answer *answer,
                       el_wait *wait, bool *all_present, el_error *err);

#endif
