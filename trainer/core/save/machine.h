/* Where a save is decided: when one begins, and how it goes from shards to a checkpoint. Pure:
 * events and the time go in, and actions come out for saver.c to perform.
 *
 *   IDLE -> WRITING -> WRITTEN -> PUBLISHING -> PUBLISHED -> PRUNING -> IDLE
 *
 * 1. Every rank begins at the same boundary, and only when the ballot shows that none is busy with
 *    the last save, so memory stays bounded on a slow store. Each makes its shards durable.
 * 2. Once a ballot shows that none is writing, the group calls the roll, which carries the shards'
 *    records. If every writer answers, one rank for each store publishes the manifest: the commit.
 * 3. With several stores, a second roll call finds that all have. Only then does the save count,
 * and only then is anything pruned.
 *
 * Nobody waits for a word that only it could give: the only writer needs no first roll call, and
 * the only publisher no second. So a group of one saves without a vote.
 *
 * Whatever leads to a collective (`write`, `call_roll`, `verdict`) follows from the ballot and the
 * shared state alone, and so is the same on every rank. */
#ifndef EL_CORE_SAVE_MACHINE_H
#define EL_CORE_SAVE_MACHINE_H

#include <stdbool.h>
#include <stdint.h>

#include "trainer/core/group/ballot.h"
#include "trainer/core/save/duty.h"
#include "trainer/core/sum/plan.h"

enum { EL_SLOW_SAVE_MS = 10000, EL_FINAL_TRIES = 4, EL_FIRST_RETRY_MS = 1000 };

typedef struct {
    uint64_t every_steps, every_epochs; /* 0 for never */
    double every_seconds;
    uint64_t keep, replicas;
    uint64_t final_ms; /* how long a group that is about to end waits for its save */
    bool keep_best, roll_back;
} el_save_options;

typedef enum {
    EL_SAVE_IDLE,
    EL_SAVE_WRITING,
    EL_SAVE_WRITTEN, /* this rank's shards are durable */
    EL_SAVE_PUBLISHING,
    EL_SAVE_PUBLISHED, /* or it is another rank's job, and this one waits to hear */
    EL_SAVE_PRUNING,
    EL_SAVE_CANCELLING, /* the save is given up, but the call to the store has yet to return */
} el_save_phase;

typedef enum {
    EL_SAVE_IF_DUE,
    EL_SAVE_ONCE,   /* the group is waiting for more nodes, and saves meanwhile */
    EL_SAVE_FINAL,  /* it is about to end, and stays until this state is saved */
    EL_SAVE_RESCUE, /* the same after a failure; this state may be no good, so nothing is pruned */
} el_save_need;

/* What every rank knows at a boundary, and which one this is. */
typedef struct {
    el_save_vote ballot;
    uint64_t step, version;
    /* Unless 0, the group is held here for up to so long, until this state is saved: it is the best
     * so far, or the next task is suspect. All ranks agree on whether it is 0. */
    uint64_t hold_ms;
    el_save_need need;
    const el_generation *generation;
    size_t rank;
} el_save_boundary;

typedef struct {
    enum {
        EL_SAVE_ON_BOUNDARY,
        EL_SAVE_ON_ALL_PRESENT,  /* at the roll call every writer was where this rank is */
        EL_SAVE_ON_SOME_ABSENT,  /* or not */
        EL_SAVE_ON_STORE_DONE,   /* the last `write`, `publish` or `prune` has returned */
        EL_SAVE_ON_STORE_FAILED, /* or failed */
        EL_SAVE_ON_CANCELLED,    /* or heeded `cancel` */
        EL_SAVE_ON_OVERTAKEN,    /* or failed, and the store has this step or a later one */
        EL_SAVE_ON_HANDOVER,     /* a new group, to which every member came from one boundary */
        EL_SAVE_ON_REGROUP,      /* any other new group: a writer may be gone */
        EL_SAVE_ON_POSTPONED,    /* a save was due at a boundary that the group did not follow */
        EL_SAVE_ON_RESTORED, /* `version` was read from a checkpoint, or put in one by another */
    } kind;
    el_save_boundary boundary;
    uint64_t version;
} el_save_event;

typedef enum {
    EL_SAVE_GO_ON,
    EL_SAVE_STAY,    /* at this boundary: wait a moment, and vote again */
    EL_SAVE_UNSAVED, /* the final save has failed each time */
    EL_SAVE_OVERDUE, /* or is still not over */
} el_save_verdict;

/* To be performed in this order. */
typedef struct {
    bool report_failed_elsewhere;
    bool report_saved;
    bool warn_slow;
    enum { EL_HOLD_KEPT, EL_HOLD_FAILED, EL_HOLD_OVERDUE } hold; /* why training goes on unsaved */
    bool cancel;
    bool publish;
    bool prune;
    bool write;
    bool remove_last;  /* with `write`: first remove what the last save left, as it failed */
    uint64_t delay_ms; /* with `write`: the store's last error may pass, if it is given so long */
    bool call_roll;
    el_save_verdict verdict;
} el_save_actions;

/* Begins afresh with each group, so that a newcomer has the same. */
typedef struct {
    uint64_t saves;
    bool saved_once;
    uint64_t final_at, hold_begun, hold_given_up, held_at; /* versions, or 0 */
    uint64_t final_tries;
    uint64_t held_until_ms;
} el_save_group;

/* Zero but for `options` is a new one. Only machine.c writes to it. */
typedef struct {
    el_save_options options;
    el_save_phase phase;
    uint64_t saved_version;
    bool owed;
    bool overtaken;    /* a save has been, and none has counted since */
    bool holds_state;  /* this rank has been at a boundary */
    uint64_t timer_ms; /* when the last save began, or else when it first was */

    /* The save under way, or the last. */
    struct {
        uint64_t step, version;
        uint64_t number; /* within its group, from 1 */
        el_shard_duty duty;
        bool spares_older;
        bool may_be_published; /* in another store, which needs this one's shards */
        uint64_t slow_ms;      /* how long it may take before the next warning */
        enum { EL_SAVE_SOUND, EL_SAVE_FAILED_UNTOLD, EL_SAVE_FAILED } outcome;
    } save;

    el_save_group group;
} el_save_machine;

/* Whether a request for a checkpoint of `requested_step` or later (0 for none) calls for a save of
 * `step`. */
bool el_save_is_requested(const el_save_machine *machine, uint64_t requested_step, uint64_t step);
/* Whether the state `after` a task is due a save, by a request or by the options. */
bool el_save_is_due(const el_save_machine *machine, const el_plan *plan, const el_progress *after,
                    uint64_t requested_step, uint64_t now_ms);
/* Whether the group must stay at this boundary because of `hold_ms`. */
bool el_save_holds_group(const el_save_machine *machine, const el_save_boundary *at);
/* Whether it is in a call to the store. */
bool el_save_is_working(const el_save_machine *machine);
bool el_save_awaits_roll_call(const el_save_machine *machine);

/* This rank's vote, with `due` and `suspect` left unset. A failure is in one vote only. */
el_save_vote el_save_machine_vote(el_save_machine *machine, uint64_t now_ms);
el_save_actions el_save_machine_step(el_save_machine *machine, const el_save_event *event,
                                     uint64_t now_ms);

#endif
