/* Writes one rank's share of a checkpoint on a background thread.
 *
 * Ranks do not talk to each other about a save. Each writes its shard and then a receipt into the
 * partial folder. Whichever finds every receipt there writes the manifest and renames the folder,
 * and the others see it appear. So a save goes on across generations while its writers live.
 *
 * With replicas the ranks may share no folder. Then the saver stops at two gates, and its caller
 * lets it pass once every writer has got that far. */
#ifndef EL_STORAGE_SAVER_H
#define EL_STORAGE_SAVER_H

#include "common/base/files.h"
#include "storage/shard.h"

typedef enum {
    EL_SAVE_IDLE,     /* nothing started yet, or the last save was cancelled */
    EL_SAVE_WRITING,  /* writing this rank's shard, or the manifest, or in the callback */
    EL_SAVE_WAITING,  /* for the other ranks' shards, or at a gate */
    EL_SAVE_COMPLETE, /* the checkpoint exists, and the callback has returned */
    EL_SAVE_FAILED,
} el_save_state;

typedef struct {
    el_path path; /* from el_catalog_new_path */
    uint64_t step;
    size_t index; /* this rank's shard, of `count` */
    size_t count;
    /* 0 without replicas. Otherwise the rank writes this many shards, wrapping round after the
     * last, and their shares follow each other in `bytes`. */
    size_t span;
    el_layout layout; /* these two pass to the saver, whatever the outcome */
    json_t *run;
    /* This rank's el_layout_share, borrowed while the saver is writing or waiting. */
    const uint8_t *bytes;
    /* Unless NULL, called first on the saver's thread: the bytes may still be on their way. */
    el_status (*await_bytes)(void *user, el_error *err);
    /* Called on the saver's thread, on every rank, once the checkpoint is complete. */
    void (*on_complete)(void *user, const char *path);
    void *user;
} el_save;

typedef struct el_saver el_saver;

el_status el_saver_create(el_saver **out, el_error *err);
/* Cancels and joins. */
void el_saver_destroy(el_saver *saver);

/* Needs a saver that is neither writing nor waiting. */
void el_saver_start(el_saver *saver, el_save *save);

/* Does not block. Fills *why only for EL_SAVE_FAILED. */
el_save_state el_saver_state(el_saver *saver, el_error *why);
/* Waits at most `timeout_ms` for the saver to be at a gate, or neither writing nor waiting. */
void el_saver_wait(el_saver *saver, uint64_t timeout_ms);
/* Does not block. A waiting saver stops at once, a writing one after the piece in hand. It ends
 * idle, or complete if the checkpoint turns out to exist. */
void el_saver_cancel(el_saver *saver);

typedef enum {
    EL_GATE_NONE,
    EL_GATE_WRITTEN,   /* this rank's shards are durable */
    EL_GATE_PUBLISHED, /* its folder has the final name, or another rank is seeing to that */
} el_save_gate;

/* Where the saver stands, unless it is cancelled. At EL_GATE_WRITTEN, *shards is set to the records
 * of all shards, in which those that this rank did not write have no length. The caller must fill
 * these in before it lets the saver pass. */
el_save_gate el_saver_gate(el_saver *saver, el_shard_info **shards);
void el_saver_pass_gate(el_saver *saver);

#endif
