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
    if (el_fault_is(w->fault->kind, EL_AT_ALL) || el_fault_is(w->fault->kind, EL_AT_ETCD))
        return false;
    return el_same(name, nodes[w->fault->node].name) ||
           (w->fault->kind == EL_CUT_LINK && el_same(name, nodes[w->fault->peer].name));
}

/* The reason of the first generation that has this change for the victim. */
static const char *find_change(const window *w, el_change_kind kind)
{
    for (const el_notice *notice = w->first; notice < w->end; notice++) {
        for (size_t i = 0; i < notice->changes.count; i++) {
            const el_change *change = &notice->changes.items[i];
            if (change->kind == kind && is_victim(w, change->node)) return notice->text;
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

const char *el_fault_detection(const el_trace *trace, size_t index)
{
    window w = window_of(trace, index);
    el_fault_kind kind = w.fault->kind;
    if (w.fault->pending) return NULL;
    const char *victim = trace->nodes[w.fault->node].name;
    if (kind == EL_JOIN_NODE) return find_change(&w, EL_CHANGE_JOINED);
    if (kind == EL_FREEZE_ALL) return "every process was stopped";
    if (kind == EL_STRAGGLER) return find_notice(&w, EL_NOTICE_STRAGGLER, victim, 0);
    if (kind == EL_FLIP) return find_notice(&w, EL_NOTICE_CORRUPTION, corrupt_node(&w), 0);
    if (kind == EL_DISK_FULL) return find_notice(&w, EL_NOTICE_SAVE_FAILED, victim, 0);
    if (el_fault_is(kind, EL_AT_ETCD | EL_LASTS)) return find_step_during(&w);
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
    if (w.fault->kind == EL_STRAGGLER) return !el_trace_is_straggling(trace, victim);
    if (w.fault->kind == EL_DISK_FULL)
        return find_notice(&w, EL_NOTICE_CHECKPOINT, NULL, w.fault->healed_time);
    return true;
}

bool el_fault_awaits_save(const el_trace *trace, size_t index)
{
    window w = window_of(trace, index);
    if (w.fault->kind == EL_CRASH_SAVE) return w.fault->pending;
    if (w.fault->kind != EL_DISK_FULL) return false;
    if (w.fault->healed_time > 0) return !el_fault_is_cleared(trace, index);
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
        if (notice->kind == EL_NOTICE_CORRUPTION) return notice;
        bool trains = trace->commit_count > 0 && notice->time > trace->commits[0].time;
        for (size_t k = 0; trains && k < notice->changes.count; k++)
            if (el_change_is_loss(notice->changes.items[k].kind)) return notice;
    }
    return NULL;
}

static bool is_wrong(const window *w, const el_notice *notice, const el_change *change)
{
    const el_fault *fault = w->fault;
    bool unseats = el_fault_class_of(fault->kind)->blame != EL_CHANGE_NONE;
    if (change->kind == EL_CHANGE_JOINED)
        return unseats && el_fault_is(fault->kind, EL_LASTS) && is_victim(w, change->node) &&
               (fault->healed_time == 0 || notice->time < fault->healed_time);
    if (!el_change_is_loss(change->kind)) return false;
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
            (w.fault->kind != EL_FLIP || !el_same(notice->subject, corrupt_node(&w))))
            return notice;
        for (size_t i = 0; i < notice->changes.count; i++)
            if (is_wrong(&w, notice, &notice->changes.items[i])) return notice;
    }
    return NULL;
}
