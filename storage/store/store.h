/* Where checkpoints are kept, behind one table. Nothing above it knows of paths or renames.
 *
 * A store holds objects, each a file of one checkpoint. A checkpoint is unpublished while its
 * shards are put, by any number of processes. Publishing its manifest is the commit: a kill at any
 * moment leaves it either published with that manifest or unpublished.
 *
 * Any call may block for ever, so no thread that runs a protocol makes one. All are thread-safe. */
#ifndef EL_STORAGE_STORE_STORE_H
#define EL_STORAGE_STORE_STORE_H

#include <stdatomic.h>

#include "common/base/files.h"
#include "common/base/random.h"

#define EL_MANIFEST_FILE "manifest.json"
/* Left in a checkpoint that failed to load; it holds the reason. */
#define EL_DAMAGE_NOTE_FILE "damaged.txt"
/* See doubt_note.h. */
#define EL_DOUBT_NOTE_FILE "in-doubt.txt"
/* Begins the name of an object at the top that is there for a moment only. A store removes those
 * that a kill has left behind. */
#define EL_MARK_PREFIX ".mark-"

/* A run that goes back to a checkpoint passes some steps twice. So its states are ordered first by
 * how often it had done that, and then by their step. With no rollback, the order is the step. */
enum { EL_STEP_BITS = 48, EL_ROLLBACK_LIMIT = 999 };

uint64_t el_order_of(uint64_t rollbacks, uint64_t step);
uint64_t el_order_rollbacks(uint64_t order);
uint64_t el_order_step(uint64_t order);

/* step-<step>-<token>, followed after a rollback by -r<rollbacks> */
typedef struct {
    char text[64];
} el_checkpoint_name;

el_checkpoint_name el_checkpoint_named(uint64_t order, el_token token);
/* False unless el_checkpoint_named would have spelt it that way. */
bool el_checkpoint_name_parse(const char *text, el_checkpoint_name *out, uint64_t *out_order);

typedef struct {
    const char *checkpoint; /* "" for the top of the store */
    const char *file;       /* NULL for the checkpoint as a whole */
    bool unpublished;       /* with a NULL `file`: the unpublished one of that name */
} el_store_key;

/* An object's bytes, as a file on this machine that is safe to map into memory. */
typedef struct {
    const char *path;
    const char *name; /* the object's, for messages */
} el_local_file;

typedef struct {
    el_status (*run)(void *user, const el_local_file *file, el_error *err);
    void *user;
} el_file_callback;

typedef struct {
    el_checkpoint_name name;
    uint64_t order;
    bool published;
    bool damaged; /* it has EL_DAMAGE_NOTE_FILE */
    bool doubted; /* it has EL_DOUBT_NOTE_FILE */
} el_store_entry;

/* Zero is an empty one. Free `entries`. */
typedef struct {
    el_store_entry *entries;
    size_t count;
} el_store_listing;

typedef struct el_store el_store;

typedef struct {
    /* Stores what `writer` leaves in an empty or missing file, whole and durably or not at all. Of
     * two puts of one key, either wins. Gives EL_PEER_LOST soon after *cancelled is set, which
     * may be NULL. Without a writer the object is empty, and need not be durable; and the
     * status is EL_INVALID if this process is not allowed to write there, or nobody could. */
    el_status (*put)(const el_store *, const el_store_key *key, const el_file_callback *writer,
                     const atomic_bool *cancelled, el_error *err);
    /* Durably. Also succeeds if another process has published it, or is doing so, and then either
     * manifest stands. Fails if nothing has been put, or that has been removed. */
    el_status (*publish)(const el_store *, const char *checkpoint, const char *manifest,
                         el_error *err);
    /* Gives the object's length, and calls `reader` unless that is NULL. EL_DAMAGED if it is
     * missing; a put that has returned, on any machine, is never missed. Shards can be read before
     * they are published, and a manifest only after. With a NULL `file`, only says whether the
     * checkpoint is published. */
    el_status (*get)(const el_store *, const el_store_key *key, const el_file_callback *reader,
                     uint64_t *out_bytes, el_error *err);
    /* The checkpoints that have a name of ours, in no order. One that is being removed may be among
     * them. */
    el_status (*list)(const el_store *, el_store_listing *out, el_error *err);
    /* What is missing is no error. A kill leaves no checkpoint published but half removed; it may
     * leave an unpublished one of that step. */
    el_status (*remove)(const el_store *, const el_store_key *key, el_error *err);
} el_store_ops;

/* A plain value, which may be copied. */
struct el_store {
    const el_store_ops *ops;
    el_path location;
    void *context; /* the implementation's */
};

/* What users call the object, or with a NULL `file` the checkpoint. */
el_path el_store_show(const el_store *store, const char *checkpoint, const char *file);
/* The length of an object, failing as `get` does. */
el_status el_store_length(const el_store *store, const char *checkpoint, const char *file,
                          uint64_t *out, el_error *err);
/* False also if the store cannot tell. */
bool el_store_has(const el_store *store, const char *checkpoint, const char *file);
/* False also if the store cannot tell. With a NULL `file`: the checkpoint is not published. */
bool el_store_lacks(const el_store *store, const char *checkpoint, const char *file);
/* For implementations of `list`. */
el_status el_store_listing_add(el_store_listing *listing, const el_store_entry *entry,
                               el_error *err);

el_status el_store_put_text(const el_store *store, const el_store_key *key, char *text,
                            el_error *err);

#endif
