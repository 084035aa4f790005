/* What one rank asks of its store while its group looks for a checkpoint to load. The four steps
 * block, so load.c has the store's thread run them. */
#ifndef EL_CORE_SAVE_READING_H
#define EL_CORE_SAVE_READING_H

#include "storage/catalog.h"
#include "storage/local_shards.h"
#include "trainer/core/save/store_thread.h"

typedef enum {
    EL_COPY_NONE,
    EL_COPY_FOREIGN, /* intact, but another version of LMDB wrote it */
    EL_COPY_UNREAD,
    EL_COPY_CHOSEN, /* to be read next */
    EL_COPY_READ,
} el_copy_state;

/* The work on one checkpoint. */
typedef struct {
    el_checkpoint_name name;
    uint64_t order;
    el_local_shards local;
    uint64_t in_doubt_from; /* by this store's note; or 0 */
    el_manifest whole;      /* the group's; empty if no store has a sound one */
    el_copy_state *copies;  /* this store's, by shard */
    uint8_t *bytes;         /* the whole state, once a shard has been read */
    el_error refusal;       /* EL_INVALID if the manifest or a copy is another release's */
    el_error damage;        /* the last that was found */
    char verdict[256];      /* why the group passes over it */
} el_load_attempt;

typedef struct {
    el_store_call call;
    const el_store *store;
    uint64_t min_order, max_order;
    /* No other store can make up for this one. So a file that cannot be read ends the search, as it
     * may well be good, and damage is noted in the checkpoint. */
    bool is_only_store;

    el_error failure; /* that ends the search */
    int listings;
    el_catalog catalog; /* what has yet to be tried */
    size_t passed_over;
    bool unreadable;   /* a copy counted as missing for an error that may pass */
    uint64_t proposal; /* orders the catalog's first among all stores'; 0 for none */
    el_load_attempt attempt;
} el_reading;

/* NULL if out of memory. Give it to el_store_thread_release. */
el_reading *el_reading_create(const el_store *store, uint64_t min_order, uint64_t max_order,
                              bool is_only_store);
void el_load_attempt_deinit(el_load_attempt *attempt);
/* Allocates `bytes`, unless it has. */
el_status el_load_attempt_make_room(el_load_attempt *attempt, el_error *err);

/* Passes over the attempt if there is one, and sets `proposal`. */
void el_reading_propose(el_store_call *reading);
/* Given the attempt's name and order, opens `local`. */
void el_reading_open(el_store_call *reading);
/* Given `whole`, sets `copies`. */
void el_reading_offer(el_store_call *reading);
/* Reads the chosen copies. */
void el_reading_read(el_store_call *reading);

#endif
