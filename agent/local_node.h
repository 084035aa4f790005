/* This node's place in the job: its name, what its key in etcd should say, and whether it has a
 * seat. The supervisor fills in the part of the key that is about the workers. */
#ifndef EL_AGENT_LOCAL_NODE_H
#define EL_AGENT_LOCAL_NODE_H

#include "agent/event_log.h"
#include "agent/options.h"
#include "agent/pause.h"
#include "agent/quarantine/faults.h"
#include "rendezvous/rendezvous.h"

typedef struct {
    const el_agent_options *options;
    el_node key; /* raise its version with each change; its workers point at `seats` */
    el_seat seats[EL_WORKER_LIMIT];
    el_secret secret; /* the job's, as far as that is known */
    int name_lock;
    int name_slot; /* the next to try */

    el_token generation; /* the last that was adopted */
    bool seated;         /* in that generation */
    bool regrouping;     /* seated, but the workers may still be in an earlier one */
    uint64_t pause_ms;   /* the last that peers may have noticed, until that is settled */
    uint64_t awake_ms;   /* when peers have had time to hear from it again after a pause */
    struct {
        uint64_t last_ms;
        unsigned count;
    } turns_with_steps; /* since that pause */
    struct {
        el_token generation; /* in which the workers lost each other */
        uint64_t since_ms;   /* 0 once the other nodes know, or if they need not */
        char why[EL_REASON_BYTES / 2];
    } broken;
    el_fault_count faults;
    struct {
        char why[EL_REASON_BYTES / 2]; /* if the others went on without it; "" once counted */
        bool silent;                   /* and had to wait for a heartbeat first */
    } lost_seat;
} el_local_node;

void el_local_node_init(el_local_node *node, const el_agent_options *options);
void el_local_node_deinit(el_local_node *node);

/* Takes --node-id, or else the next name that no live agent of this host has. */
el_status el_local_node_choose_name(el_local_node *node, el_error *err);
/* `news` completes "node NAME ...", and may become the reason of the next generation. */
void el_local_node_set_news(el_local_node *node, el_change_kind kind, const char *news);
void el_local_node_set_stalled(el_local_node *node, bool stalled);
void el_local_node_note_pause(el_local_node *node, el_turn turn);
/* A worker has committed a step. Enough of those show that a pause has not cost the seat. */
void el_local_node_note_step(el_local_node *node, uint64_t now_ms);

/* Takes the view's generation as the present one. Logs why, if that costs this node its seat. */
void el_local_node_adopt(el_local_node *node, const el_view *view, el_event_log *log);
/* Puts a break into the key, once it is clear that no new generation is coming anyway. */
void el_local_node_report_break(el_local_node *node, const el_rendezvous *rendezvous,
                                uint64_t now_ms);
/* The nodes whose heartbeats to watch, given the verdicts on those that are watched now. Returns
 * how many. */
size_t el_local_node_watch_list(const el_local_node *node, const el_view *view,
                                const el_verdict *verdicts, const el_node *out[EL_WATCH_LIMIT]);

/* For EL_ACT_NAME_TAKEN: tries another name, unless the user chose this one. */
el_status el_local_node_yield_name(el_local_node *node, const el_node *holder, el_error *err);
/* For EL_ACT_OTHER_SETTINGS: always fails, and lists the differences. */
el_status el_local_node_refuse_settings(const el_local_node *node, const el_node *authority,
                                        el_error *err);

#endif
