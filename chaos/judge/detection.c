#include "chaos/judge/detection.h"

#include "common/base/text.h"

typedef struct {
    const el_trace *trace;
    const el_fault *fault;
    const el_notice *first, *end;
} window;

static window window_of(const el_trace *trace, size_t index)
{
    const el_fault *fault = &trace->faults[index];
    size_t end = index + 1 < trace->fault_count ? fault[1].first_notice : trace->notice_count;
    return (window){trace, fault, trace->notices + fault->first_notice, trace->notices + end};
}

static bool is_victim(const window *w, const char *name)
{
    const el_trace_node *nodes = w->trace->nodes;
    if (!el_fault_strikes_one_node(w->fault->kind)) return false;
    return el_same(name, nodes[w->fault->node].name) ||
           (w->fault->kind == EL_CUT_LINK && el_same(name, nodes[w->fault->peer].name));
}

/* The reason of the first generation that has this change for the victim. */
static const char *find_change(const window *w, el_change_kind kind)
{
    for (const el_notice *notice = w->first; notice < w->end; notice++) {
        /* The loss that made a learner is not the one to be noticed. */
        if (notice->generation <= w->fault->armed_generation) continue;
        for (size_t i = 0; i < notice->changes.count; i++) {
            const el_change *change = &notice->changes.items[i];
            /* A node with several workers is put out as a whole. */
            bool is_it = change->kind == kind || (change->kind == EL_CHANGE_QUARANTINED &&
                                                  el_fault_is(w->fault->kind, EL_SICKENS));
            if (is_it && is_victim(w, change->node)) return notice->text;
        }
    }
    return NULL;
}

/* `subject` is NULL for any. */
static const char *find_notice(const window *w, el_notice_kind kind, const char *subject,
                               double since)
{
    for (const el_notice *notice = w->first; notice < w->end; notice++)
        if (notice->kind == kind && notice->time >= since &&
            (!subject || el_same(notice->subject, subject)))
            return notice->text;
    return NULL;
}

/* The step that was running may have been all but committed when the fault struck. */
static const char *find_step_during(const window *w)
{
    const el_trace *trace = w->trace;
    const el_fault *fault = w->fault;
    for (size_t i = el_trace_find_commit(trace, fault->generation, fault->step + 2);
         i < trace->commit_count; i++) {
        double time = trace->commits[i].time;
        if (fault->healed_time > 0 && time > fault->healed_time) break;
        if (time > fault->time) return "training went on";
    }
    return NULL;
}

static const char *corrupt_node(const window *w)
{
    return el_fault_left_no_holder(w->fault) ? "" : w->trace->nodes[w->fault->node].name;
}

/* A job waits for the store to keep its best checkpoint, and to end. */
static const char *find_step_or_hold(const window *w)
{
    const el_trace *trace = w->trace;
    const char *went_on = find_step_during(w);
    for (size_t i = el_trace_find_commit(trace, w->fault->generation, w->fault->step);
         !went_on && i < trace->commit_count; i++) {
        if (trace->commits[i].step > w->fault->step + 1) break;
        if (trace->commits[i].epoch_end) return "training went on to the end of an epoch";
    }
    return went_on;
}

static bool was_saved(const el_trace *trace, const el_notice *end, int64_t step)
{
    for (const el_notice *notice = end; notice-- > trace->notices;)
        if (notice->kind == EL_NOTICE_CHECKPOINT && notice->step == step) return true;
    return false;
}

/* An earlier save may be reported after the fault has struck, but not with so late a step. */
static const char *find_save_without_copy(const window *w)
{
    for (const el_notice *notice = w->first; notice < w->end; notice++)
        if (notice->kind == EL_NOTICE_CHECKPOINT && notice->time >= w->fault->time &&
            notice->step >= w->fault->step)
            return "it saved all the same";
    return NULL;
}

/* After a second loss, the step before must have been saved. Gives the last word on a loss. */
static const char *find_poison_survived(const window *w)
{
    const el_trace *trace = w->trace;
    const el_fault *fault = w->fault;
    if (!fault->peer_worker) return find_change(w, EL_CHANGE_WORKER_KILLED);
    size_t poisoned = el_trace_find_commit(trace, fault->generation + 1, 0);
    if (poisoned == trace->commit_count ||
        !was_saved(trace, w->end, trace->commits[poisoned].step - 1))
        return NULL;
    const char *text = el_fault_left_no_holder(fault) ? "the step before was saved" : NULL;
    for (const el_notice *notice = w->first; notice < w->end; notice++)
        for (size_t i = 0; i < notice->changes.count; i++)
            if (notice->changes.items[i].kind == EL_CHANGE_WORKER_KILLED &&
                el_same(notice->changes.items[i].node, trace->nodes[fault->peer].name))
                text = notice->text;
    return text;
}

/* The job must name the victim, and put out a device that is faulty. */
static const char *find_corruption(const window *w)
{
    el_change_kind blame = el_fault_class_of(w->fault->kind)->blame;
    if (blame != EL_CHANGE_NONE && !find_change(w, blame)) return NULL;
    return find_notice(w, EL_NOTICE_CORRUPTION, corrupt_node(w), 0);
}

const char *el_fault_detection(const el_trace *trace, size_t index)
{
    window w = window_of(trace, index);
    el_fault_kind kind = w.fault->kind;
    if (w.fault->pending) return NULL;
    const char *victim = trace->nodes[w.fault->node].name;
    if (kind == EL_JOIN_NODE) return find_change(&w, EL_CHANGE_JOINED);
    if (kind == EL_FREEZE_ALL) return "every process was stopped";
    if (kind == EL_STRAGGLER) return find_notice(&w, EL_NOTICE_STRAGGLER, victim, 0);
    if (el_fault_is(kind, EL_SPOILS)) return find_corruption(&w);
    if (kind == EL_POISON_BATCH) return find_poison_survived(&w);
    if (kind == EL_FLAP_NODE) return find_notice(&w, EL_NOTICE_QUARANTINED, victim, 0);
    if (kind == EL_NO_MEMORY) return find_save_without_copy(&w);
    if (kind == EL_FREEZE_STORE) return find_step_or_hold(&w);
    if (kind == EL_DISK_FULL) return find_notice(&w, EL_NOTICE_SAVE_FAILED, victim, 0);
    if (kind == EL_BLOCK_OUTPUT || el_fault_is(kind, EL_AT_ETCD | EL_LASTS))
        return find_step_during(&w);
    /* Where nobody is left to be a witness, a new group is all that there is to see. */
    el_change_kind blame = el_fault_class_of(kind)->blame;
    if (blame == EL_CHANGE_NONE || el_fault_left_no_holder(w.fault))
        return find_notice(&w, EL_NOTICE_GENERATION, NULL, 0);
    return find_change(&w, blame);
}

bool el_fault_is_cleared(const el_trace *trace, size_t index)
{
    window w = window_of(trace, index);
    const char *victim = trace->nodes[w.fault->node].name;
    if (w.fault->kind == EL_BLOCK_OUTPUT)
        return trace->nodes[w.fault->node].last_time > w.fault->healed_time;
    if (w.fault->kind == EL_STRAGGLER) return !el_trace_is_straggling(trace, victim);
    if (el_fault_is(w.fault->kind, EL_LASTS | EL_NEEDS_SAVES))
        return find_notice(&w, EL_NOTICE_CHECKPOINT, NULL, w.fault->healed_time);
    return true;
}

bool el_fault_awaits_turn(const el_trace *trace, size_t index)
{
    window w = window_of(trace, index);
    el_fault_kind kind = w.fault->kind;
    if (kind != EL_WRONG_DEVICE && !el_fault_is(kind, EL_NEEDS_SAVES)) return false;
    if (w.fault->pending) return kind != EL_DAMAGE_CHECKPOINT;
    if (w.fault->healed_time > 0) return !el_fault_is_cleared(trace, index);
    if (kind != EL_DISK_FULL) return false;
    size_t saves = 0;
    for (const el_notice *notice = w.first; notice < w.end; notice++)
        saves += notice->kind == EL_NOTICE_CHECKPOINT;
    /* One may have been written before the fault struck. */
    return saves <= 1 && !el_fault_detection(trace, index);
}

const el_notice *el_blame_before_faults(const el_trace *trace)
{
    const el_fault *first = trace->fault_count ? trace->faults : NULL;
    for (size_t i = 0; i < (first ? first->first_notice : trace->notice_count); i++) {
        const el_notice *notice = &trace->notices[i];
        /* A fault that takes time to inflict is recorded after its first effects. */
        if (el_trace_ended_by(trace, notice->time) || (first && notice->time >= first->time)) break;
        if (notice->kind == EL_NOTICE_CORRUPTION || notice->kind == EL_NOTICE_QUARANTINED)
            return notice;
        bool trains = trace->commit_count > 0 && notice->time > trace->commits[0].time;
        for (size_t k = 0; trains && k < notice->changes.count; k++)
            if (el_change_is_loss(notice->changes.items[k].kind)) return notice;
    }
    return NULL;
}

/* One fault of its own is not enough, unless its results were wrong. The quarantine may come long
 * after, when the job can first do without the node. */
static bool deserves_quarantine(const window *w, const char *name)
{
    size_t count = 0;
    for (const el_fault *fault = w->trace->faults; fault <= w->fault; fault++) {
        if (!el_fault_is(fault->kind, EL_SICKENS) ||
            !is_victim(&(window){.trace = w->trace, .fault = fault}, name))
            continue;
        count += el_fault_is(fault->kind, EL_SPOILS) || fault->kind == EL_FLAP_NODE ? 2 : 1;
    }
    return count >= 2;
}

static bool was_replaced(const el_trace *trace, const char *name)
{
    for (size_t node = 0; node < trace->node_count; node++)
        if (trace->nodes[node].quarantined && el_same(trace->nodes[node].name, name)) return true;
    return false;
}

/* A cut that falls within a vote can leave the victim alone with the newest state. */
static bool is_alone_ahead(const window *w)
{
    int64_t ours = 0, theirs = 0;
    for (size_t i = 0; i < w->trace->record_count; i++) {
        const el_trace_record *record = &w->trace->records[i];
        if (record->kind != EL_RECORD_STEP || record->generation != w->fault->generation) continue;
        int64_t *newest = record->node == w->fault->node ? &ours : &theirs;
        *newest = EL_MAX(*newest, record->step);
    }
    return ours > theirs;
}

static bool is_wrong(const window *w, const el_notice *notice, const el_change *change)
{
    const el_fault *fault = w->fault;
    bool unseats = el_fault_class_of(fault->kind)->blame != EL_CHANGE_NONE;
    bool changes_sides = change->kind == EL_CHANGE_JOINED || change->kind == EL_CHANGE_CUT_OFF;
    if (changes_sides && el_fault_is(fault->kind, EL_CUTS) && is_alone_ahead(w)) return false;
    if (change->kind == EL_CHANGE_JOINED)
        return unseats && el_fault_is(fault->kind, EL_LASTS) && is_victim(w, change->node) &&
               (fault->healed_time == 0 || notice->time < fault->healed_time);
    if (!el_change_is_loss(change->kind)) return false;
    if (change->kind == EL_CHANGE_QUARANTINED) return !deserves_quarantine(w, change->node);
    if (change->kind == EL_CHANGE_LEFT && was_replaced(w->trace, change->node)) return false;
    if (fault->outlasts_leases || el_fault_is(fault->kind, EL_AT_ALL | EL_LETHAL)) return false;
    if (fault->peer_worker && el_same(change->node, w->trace->nodes[fault->peer].name))
        return false;
    return !unseats || !is_victim(w, change->node);
}

const el_notice *el_fault_false_blame(const el_trace *trace, size_t index)
{
    window w = window_of(trace, index);
    for (const el_notice *notice = w.first; notice < w.end; notice++) {
        if (el_trace_ended_by(trace, notice->time)) break;
        if (index + 1 < trace->fault_count && notice->time >= w.fault[1].time) break;
        if (notice->kind == EL_NOTICE_CORRUPTION &&
            (!el_fault_is(w.fault->kind, EL_SPOILS) || !el_same(notice->subject, corrupt_node(&w))))
            return notice;
        if (notice->kind == EL_NOTICE_QUARANTINED && !deserves_quarantine(&w, notice->subject))
            return notice;
        if (notice->kind == EL_NOTICE_SAVE_FAILED && w.fault->kind == EL_NO_MEMORY) return notice;
        for (size_t i = 0; i < notice->changes.count; i++)
            if (is_wrong(&w, notice, &notice->changes.items[i])) return notice;
    }
    return NULL;
}
