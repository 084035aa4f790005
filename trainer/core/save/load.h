/* Brings rank 0 the newest checkpoint that a group's stores can complete. One rank reads each
 * store; the group settles on one checkpoint at a time, and on one reader for each of its shards. A
 * shared folder is the case of one store, and a lone worker that of one rank. */
#ifndef EL_CORE_SAVE_LOAD_H
#define EL_CORE_SAVE_LOAD_H

#include "storage/manifest.h"
#include "trainer/core/group/group.h"
#include "trainer/core/save/store_thread.h"

typedef struct {
    const el_store *store; /* must outlast the thread */
    el_store_thread *thread;
    el_group *group; /* NULL for this rank alone */
    el_wait wait;
    bool reads;           /* this rank reads its store */
    uint64_t known_order; /* some checkpoint is known to have it; or 0 */

    /* These are the same on every rank. */
    bool is_only_store;
    uint64_t min_order, max_order; /* as in el_order_of; a maximum of 0 is none */
    /* The group has a state to go on from, which may be the last copy. So a store that fails or is
     * slow to answer draws a warning, and nothing is found in it. It is given far longer once a
     * checkpoint of `min_order` or later is known of. */
    bool has_fallback;
} el_load_request;

/* Zero is "nothing found". All but `bytes` and `known_order` is the same on every rank. */
typedef struct {
    bool found;
    bool passed_over;     /* some checkpoint could not be completed */
    bool unreadable;      /* and some copy gave an error that may pass */
    bool store_failed;    /* some store was given up, and may have what was not found */
    uint64_t known_order; /* the request's, or a later one that was listed; set even on failure */
    el_checkpoint_name name;
    el_manifest manifest; /* of the one found, or else the newest that more nodes may complete */
    uint8_t *bytes;       /* on rank 0 */
    char reasons[EL_MESSAGE_BYTES / 2]; /* a line for each that was passed over */
} el_loaded;

/* Every rank calls it. All get EL_INVALID at a checkpoint of another release or LMDB, as going back
 * would lose a good one. el_loaded_deinit must follow in any case. */
el_status el_load(const el_load_request *request, el_loaded *out, el_error *err);
void el_loaded_deinit(el_loaded *loaded);

#endif
