#include "trainer/core/save/machine.h"

#include "common/base/error.h"

#define PHASE(name) (1U << EL_SAVE_##name)

static void enter(el_save_machine *m, el_save_phase phase)
{
    static const unsigned next[] = {
        [EL_SAVE_IDLE] = PHASE(WRITING),
        [EL_SAVE_WRITING] = PHASE(WRITTEN) | PHASE(CANCELLING) | PHASE(IDLE),
        [EL_SAVE_WRITTEN] = PHASE(PUBLISHING) | PHASE(PUBLISHED) | PHASE(IDLE),
        [EL_SAVE_PUBLISHING] = PHASE(PUBLISHED) | PHASE(CANCELLING) | PHASE(IDLE),
        [EL_SAVE_PUBLISHED] = PHASE(PRUNING) | PHASE(IDLE),
        [EL_SAVE_PRUNING] = PHASE(IDLE),
        [EL_SAVE_CANCELLING] = PHASE(IDLE),
    };
    EL_ASSERT(next[m->phase] & 1U << phase);
    m->phase = phase;
}

static bool is_in(const el_save_machine *m, unsigned phases)
{
    return phases & 1U << m->phase;
}

bool el_save_is_working(const el_save_machine *m)
{
    return is_in(m, PHASE(WRITING) | PHASE(PUBLISHING) | PHASE(PRUNING) | PHASE(CANCELLING));
}

bool el_save_awaits_roll_call(const el_save_machine *m)
{
    return m->phase == EL_SAVE_WRITTEN ||
           (m->phase == EL_SAVE_PUBLISHED && m->save.duty.stores > 1);
}

/* Ranks hear of a request at different times, so a save that has begun meanwhile serves it, unless
 * that has failed. */
bool el_save_is_requested(const el_save_machine *m, uint64_t requested_step, uint64_t step)
{
    return requested_step > 0 && requested_step <= step &&
           (m->save.step < requested_step || m->save.outcome != EL_SAVE_SOUND);
}

bool el_save_is_due(const el_save_machine *m, const el_plan *plan, const el_progress *after,
                    uint64_t requested_step, uint64_t now_ms)
{
    const el_save_options *o = &m->options;
    /* An epoch's end is saved once it has been evaluated. */
    if (el_plan_evaluation_due(plan, after)) return false;
    /* Every rank is checked in its first step, so that one is safe to go back to. */
    bool is_first = o->roll_back && m->saved_version == 0 && m->save.version == 0;
    return is_first || el_save_is_requested(m, requested_step, after->step) ||
           (o->every_steps > 0 && after->step % o->every_steps == 0) ||
           (o->every_epochs > 0 && after->position == 0 && after->epoch % o->every_epochs == 0) ||
           (o->every_seconds > 0 && (double)(now_ms - m->timer_ms) >= o->every_seconds * 1e3);
}

el_save_vote el_save_machine_vote(el_save_machine *m, uint64_t now_ms)
{
    bool failed = m->save.outcome == EL_SAVE_FAILED_UNTOLD;
    if (failed) m->save.outcome = EL_SAVE_FAILED;
    return (el_save_vote){
        .owed = m->owed,
        .working = el_save_is_working(m),
        .waiting = el_save_awaits_roll_call(m) ? m->save.duty.shards : 0,
        .failed = failed,
        .saved_version = m->saved_version,
        .hold_overdue = m->group.held_at != 0 && now_ms >= m->group.held_until_ms,
    };
}

static void begin(el_save_machine *m, const el_save_boundary *at, uint64_t now_ms,
                  el_save_actions *out)
{
    enter(m, EL_SAVE_WRITING);
    m->save.duty = el_shard_duty_of(at->generation, at->rank, m->options.replicas);
    m->save.spares_older = at->need == EL_SAVE_RESCUE;
    out->write = true;
    /* Nothing is pruned while saves fail, so their shards would fill the stores that still work. */
    out->remove_last =
        m->save.outcome != EL_SAVE_SOUND && m->save.duty.publishes && !m->save.may_be_published;
    m->save.may_be_published = false;
    m->owed = false;
    m->timer_ms = now_ms;
    m->save.step = at->step;
    m->save.version = at->version;
    m->save.number = ++m->group.saves;
    m->save.slow_ms = EL_SLOW_SAVE_MS;
    m->save.outcome = EL_SAVE_SOUND;
}

/* Every shard is durable. */
static void commit(el_save_machine *m, el_save_actions *out)
{
    m->save.may_be_published = m->save.duty.stores > 1;
    out->publish = m->save.duty.publishes;
    enter(m, out->publish ? EL_SAVE_PUBLISHING : EL_SAVE_PUBLISHED);
}

/* Every store has published. */
static void count(el_save_machine *m, el_save_actions *out)
{
    m->saved_version = EL_MAX(m->saved_version, m->save.version);
    m->overtaken = false;
    out->report_saved = true;
    out->prune = m->save.duty.publishes;
    enter(m, out->prune ? EL_SAVE_PRUNING : EL_SAVE_IDLE);
}

/* Gives the save up, unless it no longer depends on any other rank. */
static void give_up(el_save_machine *m, bool retake, el_save_actions *out)
{
    bool committing = m->save.duty.stores == 1 && is_in(m, PHASE(PUBLISHING) | PHASE(PUBLISHED));
    if (committing || is_in(m, PHASE(IDLE) | PHASE(PRUNING) | PHASE(CANCELLING))) return;
    m->owed |= retake;
    out->cancel = el_save_is_working(m);
    enter(m, out->cancel ? EL_SAVE_CANCELLING : EL_SAVE_IDLE);
}

static void on_store_done(el_save_machine *m, el_save_actions *out)
{
    EL_ASSERT(el_save_is_working(m));
    if (m->phase == EL_SAVE_WRITING) {
        enter(m, EL_SAVE_WRITTEN);
        if (m->save.duty.shards == 1) commit(m, out);
    } else if (m->phase == EL_SAVE_PUBLISHING) {
        enter(m, EL_SAVE_PUBLISHED);
        if (m->save.duty.stores == 1) count(m, out);
    } else {
        enter(m, EL_SAVE_IDLE);
    }
}

static void on_store_failed(el_save_machine *m)
{
    EL_ASSERT(el_save_is_working(m));
    /* If another rank's failure came first, this node must still say what is wrong here. */
    if (is_in(m, PHASE(WRITING) | PHASE(PUBLISHING)) ||
        (m->phase == EL_SAVE_CANCELLING && m->save.outcome == EL_SAVE_FAILED))
        m->save.outcome = EL_SAVE_FAILED_UNTOLD;
    enter(m, EL_SAVE_IDLE);
}

/* While this group was cut off, another may have saved and pruned these shards. That is no failure
 * of the store, unless it seems to happen again. */
static void on_overtaken(el_save_machine *m)
{
    if (m->overtaken || m->phase == EL_SAVE_CANCELLING) {
        on_store_failed(m);
        return;
    }
    m->overtaken = m->owed = true;
    enter(m, EL_SAVE_IDLE);
}

static void on_all_present(el_save_machine *m, el_save_actions *out)
{
    EL_ASSERT(el_save_awaits_roll_call(m));
    if (m->phase == EL_SAVE_WRITTEN)
        commit(m, out);
    else
        count(m, out);
}

static void on_regroup(el_save_machine *m, el_save_actions *out)
{
    m->group = (el_save_group){0};
    give_up(m, true, out);
    if (m->options.replicas == 0) return;
    /* A member that is gone has taken its store along, and perhaps the last copy of a shard. */
    m->saved_version = 0;
    m->owed |= m->holds_state;
}

static void hear_news(el_save_machine *m, const el_save_vote *ballot, el_save_actions *out)
{
    m->saved_version = EL_MAX(m->saved_version, ballot->saved_version);
    if (ballot->failed && m->save.outcome == EL_SAVE_SOUND && m->saved_version < m->save.version) {
        m->save.outcome = EL_SAVE_FAILED;
        out->report_failed_elsewhere = true;
    }
    if (m->phase != EL_SAVE_PUBLISHED || m->save.duty.stores > 1) return;
    /* The only publisher's vote says how it went. If no rank is at work, it has failed or gone. */
    if (ballot->saved_version == m->save.version) {
        count(m, out);
    } else if (!ballot->working) {
        m->owed |= m->save.outcome == EL_SAVE_SOUND && ballot->saved_version < m->save.version;
        enter(m, EL_SAVE_IDLE);
    }
}

/* Some rank is busy with a save, so no other can begin. */
static void carry_on(el_save_machine *m, const el_save_vote *ballot, uint64_t now_ms,
                     el_save_actions *out)
{
    if (ballot->due && el_save_is_working(m) && now_ms - m->timer_ms >= m->save.slow_ms) {
        m->save.slow_ms = 2 * (now_ms - m->timer_ms);
        out->warn_slow = true;
    }
    if (ballot->failed || ballot->owed)
        give_up(m, ballot->owed, out);
    else
        out->call_roll = !ballot->working;
}

static bool is_busy(const el_save_vote *ballot)
{
    return ballot->working || ballot->waiting;
}

bool el_save_holds_group(const el_save_machine *m, const el_save_boundary *at)
{
    return at->hold_ms > 0 && at->ballot.saved_version < at->version &&
           m->group.hold_given_up != at->version;
}

/* The next step may overwrite this state or end its holders, and a save that is cut short can only
 * be taken again from the current one. So the group stays until it is saved, or gives that up. */
static bool holds_group(el_save_machine *m, const el_save_boundary *at, uint64_t now_ms,
                        el_save_actions *out)
{
    bool first = m->group.held_at != at->version;
    m->group.held_at = 0;
    if (!el_save_holds_group(m, at)) return false;
    bool failed = m->group.hold_begun == at->version && !is_busy(&at->ballot) && !at->ballot.owed;
    if (failed || at->ballot.hold_overdue) {
        m->group.hold_given_up = at->version;
        out->hold = failed ? EL_HOLD_FAILED : EL_HOLD_OVERDUE;
        return false;
    }
    if (first) m->group.held_until_ms = now_ms + at->hold_ms;
    m->group.held_at = at->version;
    if (!is_busy(&at->ballot)) m->group.hold_begun = at->version;
    return true;
}

static el_save_verdict judge_final(el_save_machine *m, const el_save_boundary *at, uint64_t now_ms,
                                   el_save_actions *out)
{
    el_save_group *group = &m->group;
    bool overdue = group->final_at == at->version && at->ballot.hold_overdue;
    if (group->final_at != at->version) {
        group->final_at = group->held_at = at->version;
        group->held_until_ms = now_ms + m->options.final_ms;
        group->final_tries = 0;
    }
    if (is_busy(&at->ballot) && !overdue) return EL_SAVE_STAY;
    if (at->ballot.saved_version >= at->version) return EL_SAVE_GO_ON;
    if (overdue) return EL_SAVE_OVERDUE;
    /* A try that was cut short has not failed. */
    if (at->ballot.owed && group->final_tries > 0) return EL_SAVE_STAY;
    if (group->final_tries == EL_FINAL_TRIES) return EL_SAVE_UNSAVED;
    if (group->final_tries > 0)
        out->delay_ms = (uint64_t)EL_FIRST_RETRY_MS << (group->final_tries - 1);
    group->final_tries++;
    return EL_SAVE_STAY;
}

static void on_boundary(el_save_machine *m, const el_save_boundary *at, uint64_t now_ms,
                        el_save_actions *out)
{
    const el_save_vote *ballot = &at->ballot;
    if (!m->holds_state) m->timer_ms = now_ms;
    m->holds_state = true;
    if (!is_busy(ballot)) m->owed = false;
    hear_news(m, ballot, out);
    if (at->need == EL_SAVE_FINAL || at->need == EL_SAVE_RESCUE)
        out->verdict = judge_final(m, at, now_ms, out);
    else if (holds_group(m, at, now_ms, out))
        out->verdict = EL_SAVE_STAY;
    if (is_busy(ballot)) {
        carry_on(m, ballot, now_ms, out);
        return;
    }
    bool once = at->need == EL_SAVE_ONCE && !m->group.saved_once;
    m->group.saved_once |= once;
    bool wanted = ballot->due || ballot->owed || once || out->verdict == EL_SAVE_STAY;
    bool given_up = out->verdict == EL_SAVE_UNSAVED || out->verdict == EL_SAVE_OVERDUE;
    if (wanted && !given_up && ballot->saved_version < at->version) begin(m, at, now_ms, out);
}

el_save_actions el_save_machine_step(el_save_machine *m, const el_save_event *event,
                                     uint64_t now_ms)
{
    el_save_actions out = {0};
    switch (event->kind) {
    case EL_SAVE_ON_BOUNDARY: on_boundary(m, &event->boundary, now_ms, &out); break;
    case EL_SAVE_ON_ALL_PRESENT: on_all_present(m, &out); break;
    case EL_SAVE_ON_SOME_ABSENT: give_up(m, true, &out); break;
    case EL_SAVE_ON_STORE_DONE: on_store_done(m, &out); break;
    case EL_SAVE_ON_STORE_FAILED: on_store_failed(m); break;
    case EL_SAVE_ON_CANCELLED: enter(m, EL_SAVE_IDLE); break;
    case EL_SAVE_ON_OVERTAKEN: on_overtaken(m); break;
    case EL_SAVE_ON_HANDOVER: m->group = (el_save_group){0}; break;
    case EL_SAVE_ON_REGROUP: on_regroup(m, &out); break;
    case EL_SAVE_ON_POSTPONED: m->owed = true; break;
    case EL_SAVE_ON_RESTORED: m->saved_version = event->version; break;
    }
    return out;
}
