/* One agent's copy of what etcd holds for a job, and the encoding of those keys:
 *
 *   nodes/NAME   leased; what one agent says about itself
 *   generation   the current generation; replaced only by compare-and-swap
 *   departure    why the last node was removed, written together with the removal
 *   end          how the job last ended
 *   run          a random id, new at each start from scratch, and a step that has been saved
 *   faults       by node name, what counts toward quarantine; it outlasts the agents
 *
 * and those of elastic-ctl, in orders.h. The values are JSON. One that cannot be decoded is treated
 * as empty. */
#ifndef EL_RENDEZVOUS_VIEW_H
#define EL_RENDEZVOUS_VIEW_H

#include "common/protocol/fatal_steps.h"
#include "rendezvous/departure.h"

#define EL_KEY_NODES "nodes/"
#define EL_KEY_GENERATION "generation"
#define EL_KEY_DEPARTURE "departure"
#define EL_KEY_END "end"
#define EL_KEY_RUN "run"
#define EL_KEY_FAULTS "faults"
#define EL_KEY_STOP "stop"
#define EL_KEY_RESUMED "resumed"
#define EL_KEY_ORDERS "orders/"
#define EL_KEY_ANSWER "answer"

enum { EL_COMPLAINT_LIMIT = 16, EL_SHUN_LIMIT = 4, EL_NOTE_LIMIT = 8 };

/* A node's wish to have no seat, because it keeps failing. Zero is none. */
typedef struct {
    el_token id;
    int64_t seconds;
    int64_t until;  /* Unix time by the node's clock, and only for show */
    bool withholds; /* some workers are left out of its key, and so stay out even if it is seated */
    char reason[EL_REASON_BYTES / 2]; /* completes "node NAME ..." */
} el_quarantine_claim;

typedef struct {
    char name[EL_NAME_BYTES];
    int64_t created;    /* the key's create revision, which gives seniority */
    el_token instance;  /* names one agent process */
    int64_t version;    /* rises with each change that the agent makes to the rest */
    el_address address; /* of its heartbeats */
    el_seat *workers;   /* those that are ready */
    size_t worker_count;
    bool holds_state;        /* and knows of no newer one that lacks a seat */
    bool keeps_shards;       /* on a disk of its own, so the others may not resume without it */
    int64_t idle_step;       /* the step of its state when it last had no seat; else 0 */
    json_t *settings;        /* flat; NULL until a worker has been ready */
    int64_t seen_generation; /* keeps the numbers rising if etcd is emptied */
    el_token broken;         /* a generation whose workers could not keep their connections */
    char news[EL_REASON_BYTES / 2]; /* why it last lost a worker, or why that generation broke */
    el_change_kind news_kind;
    el_token unreachable[EL_COMPLAINT_LIMIT]; /* the instances that it complains about */
    size_t unreachable_count;
    int64_t complaint; /* a number that rises whenever `unreachable` gets a new entry */
    /* The highest such number of the nodes that complain about it, or 0. It was not frozen when
     * it saw those complaints, which says nothing of later ones. */
    int64_t contests;
    /* Workers that its own cannot reach, or 0. Not in etcd: their nodes go into `unreachable`. */
    el_token shunned[EL_SHUN_LIMIT];
    /* Not in etcd either. Complaints about it are then true, and an answer would put the blame on
     * their authors, who have yet to hear from it. */
    bool has_just_woken;
    el_token
        stuck;    /* the generation in which all its workers wait for peers; `news` says what for */
    bool stalled; /* none of its workers that hold state is getting on */
    bool survivor; /* it has been taken for dead before, so closed connections prove nothing */
    int64_t place; /* nodes are ranked by this first */
    el_quarantine_claim quarantine;
    el_fatal_steps fatal_steps; /* its own workers', and those that it has seen in other keys */

    bool provisional; /* its settings are a guess, which is dropped once any node overrules */
    bool overrules;
    bool fixed_seats;  /* its seats outlast its workers, and never hold state */
    el_token finished; /* a generation in which it has done its part, and waits for the rest */
    int64_t notes[EL_NOTE_LIMIT]; /* from agent to agent; nothing here reads them */
} el_node;

enum { EL_DEPARTURES_KEPT = 32 };

/* Zero is an empty view. */
typedef struct {
    el_node *nodes; /* oldest first */
    size_t node_count;
    el_generation generation;
    int64_t generation_revision; /* 0 if there is no such key */
    el_ending ending;
    int64_t ending_revision;
    json_t *mail; /* NULL, or `run`, `faults` and the keys of orders.h as {KEY: {"revision": ...,
                     "value":
                     ...}} */
    el_departure departures[EL_DEPARTURES_KEPT]; /* the latest that were seen */
    uint64_t changes;                            /* rises whenever any of the above does */
} el_view;

/* Forgets all but the departures, which etcd itself does not keep. */
void el_view_clear(el_view *view);
/* Departures from beyond etcd's present revision date from before it was emptied. */
void el_view_forget_departures_after(el_view *view, int64_t revision);
/* `key` is relative to the job's prefix. False if out of memory. */
bool el_view_put(el_view *view, const char *key, const json_t *value, int64_t created,
                 int64_t modified);
void el_view_delete(el_view *view, const char *key);

/* NULL if there is none. */
const el_node *el_view_node(const el_view *view, const char *name);
const el_departure *el_view_departure(const el_view *view, const char *name);

/* Whether any node holds the run's state, other than the agent `except` and those that quarantine
 * keeps out, whose state is old. */
bool el_view_has_holder(const el_view *view, el_token except);

/* NULL if out of memory. */
json_t *el_node_to_json(const el_node *node);

#endif
