#include <signal.h>

#include "agent/lifecycle.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "support.h"

enum { TICK_MS = 50, GRACE_MS = 25000, DAY_MS = 86400000 };

typedef struct {
    el_lifecycle life;
    el_lifecycle_facts facts;
    uint64_t now_ms;
    char did[128]; /* the actions of the last step */
} agent;

static const char *step(agent *a, el_lifecycle_event event)
{
    static const char *const names[] = {
        [EL_DO_ANNOUNCE_REASON] = "announce", [EL_DO_REMEMBER_STOP] = "remember",
        [EL_DO_DISMISS_WORKERS] = "dismiss",  [EL_DO_WARN_OVERDUE] = "warn",
        [EL_DO_KILL_WORKERS] = "kill",        [EL_DO_REPORT_LEAVING] = "report",
        [EL_DO_ANNOUNCE_ABORT] = "abort"};
    el_lifecycle_actions actions = el_lifecycle_step(&a->life, &event, &a->facts, a->now_ms);
    *a->did = '\0';
    for (size_t i = 0; i < actions.count; i++)
        el_append(a->did, sizeof a->did, "%s%s", i > 0 ? " " : "", names[actions.items[i]]);
    return a->did;
}

static const char *take_signal(agent *a, int number)
{
    return step(a, (el_lifecycle_event){EL_LIFECYCLE_SIGNAL, .signal_number = number});
}

static const char *stop_for(agent *a, el_stop_reason reason)
{
    return step(a, (el_lifecycle_event){EL_LIFECYCLE_REASON, .reason = &reason});
}

static el_stop_reason because(el_stop_cause cause)
{
    return (el_stop_reason){cause, .signal_number = SIGTERM, .error = {EL_INVALID, "bad\nvery"}};
}

static agent connecting(void)
{
    return (agent){.life.grace_s = GRACE_MS / 1000.0, .facts.workers_save = true, .now_ms = 1000};
}

static agent working(void)
{
    agent a = connecting();
    step(&a, (el_lifecycle_event){.kind = EL_LIFECYCLE_ENTERED});
    step(&a, (el_lifecycle_event){.kind = EL_LIFECYCLE_REGISTERED});
    a.facts.workers_running = true;
    return a;
}

/* Ticks until the phase changes. Returns how long that took, or DAY_MS. */
static uint64_t wait_ms(agent *a)
{
    el_agent_phase phase = a->life.phase;
    for (uint64_t waited_ms = 0; waited_ms < DAY_MS; waited_ms += TICK_MS, a->now_ms += TICK_MS) {
        step(a, (el_lifecycle_event){.kind = EL_LIFECYCLE_TICK});
        if (a->life.phase != phase) return waited_ms;
    }
    return DAY_MS;
}

static void assert_ends(const agent *a, int exit_code, el_departure_kind kind, const char *text)
{
    el_farewell farewell = el_stop_farewell(&a->life.reason);
    assert_int_equal(el_stop_exit_code(&a->life.reason), exit_code);
    assert_int_equal(farewell.kind, kind);
    assert_string_equal(farewell.text, text);
}

static void a_signal_waits_for_the_workers_and_then_for_etcd(void **state)
{
    (void)state;
    agent a = working();
    assert_string_equal(take_signal(&a, SIGHUP), "announce dismiss");
    assert_string_equal(take_signal(&a, SIGTERM), "");
    step(&a, (el_lifecycle_event){.kind = EL_LIFECYCLE_GONE});
    assert_int_equal(a.life.phase, EL_PHASE_STOPPING);
    a.facts.workers_running = false;
    assert_int_equal(wait_ms(&a), 0);
    assert_string_equal(a.did, "kill report");
    assert_int_equal(a.life.phase, EL_PHASE_PARTING);
    step(&a, (el_lifecycle_event){.kind = EL_LIFECYCLE_GONE});
    assert_int_equal(a.life.phase, EL_PHASE_DONE);
    assert_ends(&a, EL_EXIT_LEFT, EL_DEPARTURE_LEFT, "left on SIGHUP");
}

static void a_node_that_has_not_entered_exits_at_once(void **state)
{
    (void)state;
    agent a = connecting();
    assert_string_equal(stop_for(&a, because(EL_STOP_JOB_STOPPED)), "remember dismiss");
    assert_int_equal(a.life.phase, EL_PHASE_DONE);
    assert_ends(&a, EL_EXIT_JOB_FAILED, EL_DEPARTURE_STOPPED, "was stopped");
}

static uint64_t grace_ms_after_a_save_of(double seconds, bool given)
{
    agent a = working();
    a.life.grace_given = given;
    a.facts.longest_save_s = seconds;
    take_signal(&a, SIGTERM);
    uint64_t waited_ms = wait_ms(&a);
    assert_string_equal(a.did, "warn kill report");
    return waited_ms;
}

static void the_default_grace_allows_for_two_of_the_longest_save(void **state)
{
    (void)state;
    assert_int_equal(grace_ms_after_a_save_of(0.01, false), GRACE_MS);
    assert_int_equal(grace_ms_after_a_save_of(40, false), GRACE_MS + 80000);
    assert_int_equal(grace_ms_after_a_save_of(40, true), GRACE_MS);
}

static void a_drain_gives_a_save_ten_minutes_unless_a_signal_follows(void **state)
{
    (void)state;
    agent a = working();
    agent plain = a;
    stop_for(&a, because(EL_STOP_DRAINED));
    agent signalled = a;
    assert_int_equal(wait_ms(&a), 600000);
    assert_string_equal(take_signal(&signalled, SIGTERM), "dismiss");
    assert_string_equal(take_signal(&signalled, SIGTERM), "");
    assert_int_equal(wait_ms(&signalled), GRACE_MS);
    assert_ends(&signalled, EL_EXIT_LEFT, EL_DEPARTURE_DRAINED, "was drained");
    plain.facts.workers_save = false;
    stop_for(&plain, because(EL_STOP_DRAINED));
    assert_int_equal(wait_ms(&plain), GRACE_MS);
}

static void a_stopped_node_stays_until_the_job_is_saved(void **state)
{
    (void)state;
    agent a = working();
    assert_string_equal(stop_for(&a, because(EL_STOP_JOB_STOPPED)), "remember announce dismiss");
    assert_string_equal(stop_for(&a, because(EL_STOP_JOB_STOPPED)), "");
    a.facts = (el_lifecycle_facts){.others_saving = true};
    agent waiting = a;
    assert_int_equal(wait_ms(&waiting), 600000);
    assert_string_equal(waiting.did, "kill report");
    a.facts = (el_lifecycle_facts){.last_step = {.step = 7, .saved = true}};
    assert_int_equal(wait_ms(&a), 0);
    assert_ends(&a, EL_EXIT_JOB_FAILED, EL_DEPARTURE_STOPPED_AND_SAVED,
                "was stopped, and saved step 7");
    assert_int_equal(el_stop_farewell(&a.life.reason).step, 7);
}

static void an_error_replaces_leaving_but_keeps_its_deadline_and_then_stands(void **state)
{
    (void)state;
    agent a = working();
    take_signal(&a, SIGTERM);
    a.now_ms += 5000;
    assert_string_equal(stop_for(&a, because(EL_STOP_ERROR)), "announce dismiss");
    for (el_stop_cause cause = EL_STOP_NONE; cause <= EL_STOP_FINISHED_BADLY; cause++)
        assert_string_equal(stop_for(&a, because(cause)), "");
    assert_int_equal(wait_ms(&a), GRACE_MS - 5000);
    assert_string_equal(a.did, "warn kill");
    assert_ends(&a, EL_EXIT_BAD_INPUT, EL_DEPARTURE_GAVE_UP, "gave up: bad");
}

static void a_failed_job_has_nothing_to_save(void **state)
{
    (void)state;
    agent a = working();
    el_ending ending = {.token = 5, .failed = true, .detail = "NaN"};
    assert_string_equal(stop_for(&a, el_stop_on_ending(&ending, true)), "kill announce dismiss");
    assert_ends(&a, EL_EXIT_JOB_FAILED, EL_DEPARTURE_GAVE_UP, "gave up: the job has failed: NaN");
}

static void a_script_may_run_on_after_its_job_until_a_signal(void **state)
{
    (void)state;
    agent a = working();
    a.facts.workers_run_on = true;
    stop_for(&a, el_stop_on_ending(&(el_ending){.token = 5}, true));
    assert_int_equal(wait_ms(&a), DAY_MS);
    assert_ends(&a, EL_EXIT_FINISHED, EL_DEPARTURE_JOB_ENDED, "has finished");
    agent failing = a;
    stop_for(&failing, because(EL_STOP_FINISHED_BADLY));
    assert_ends(&failing, EL_EXIT_GAVE_UP, EL_DEPARTURE_JOB_ENDED, "has finished");
    assert_int_equal(failing.life.reason.ending.token, 5);
    take_signal(&a, SIGTERM);
    assert_int_equal(wait_ms(&a), GRACE_MS);
    assert_ends(&a, EL_EXIT_GAVE_UP, EL_DEPARTURE_JOB_ENDED, "has finished");
}

static agent parting_from_a_finished_job(bool announce)
{
    agent a = working();
    stop_for(&a, el_stop_on_ending(&(el_ending){.token = 5}, announce));
    a.facts.workers_running = false;
    wait_ms(&a);
    return a;
}

static void only_news_of_the_end_is_worth_waiting_for_etcd(void **state)
{
    (void)state;
    for (int announce = 0; announce < 2; announce++) {
        agent a = parting_from_a_finished_job(announce);
        a.facts.etcd_away = true;
        assert_int_equal(wait_ms(&a), announce ? EL_PARTING_MS : 0);
    }
}

static void the_host_of_etcd_stays_a_moment_for_the_others(void **state)
{
    (void)state;
    agent a = parting_from_a_finished_job(true);
    a.facts.etcd_has_guests = true;
    step(&a, (el_lifecycle_event){.kind = EL_LIFECYCLE_GONE});
    assert_int_equal(wait_ms(&a), EL_PARTING_MS);
}

static void a_second_interrupt_exits_at_once(void **state)
{
    (void)state;
    agent a = working();
    take_signal(&a, SIGTERM);
    assert_string_equal(take_signal(&a, SIGINT), "");
    assert_string_equal(take_signal(&a, SIGINT), "abort");
    assert_int_equal(a.life.phase, EL_PHASE_DONE);
    assert_ends(&a, EL_EXIT_LEFT, EL_DEPARTURE_LEFT, "left on SIGTERM");
}

static void take_random_event(agent *a, uint64_t bits)
{
    a->now_ms += bits % 20000;
    a->facts = (el_lifecycle_facts){.workers_running = bits >> 20 & 1,
                                    .workers_save = bits >> 21 & 1,
                                    .workers_run_on = bits >> 22 & 1,
                                    .others_saving = bits >> 23 & 1,
                                    .etcd_away = bits >> 24 & 1,
                                    .etcd_has_guests = bits >> 25 & 1};
    uint64_t choice = (bits >> 32) % 16;
    if (choice <= EL_STOP_FINISHED_BADLY)
        stop_for(a, because((el_stop_cause)choice));
    else if (choice <= 10)
        take_signal(a, choice == 10 ? SIGINT : SIGTERM);
    else
        step(a, (el_lifecycle_event){.kind = choice == 11 ? EL_LIFECYCLE_GONE : EL_LIFECYCLE_TICK});
}

/* The machine asserts its own transitions. */
static void after_any_events_a_signal_ends_the_agent_within_its_grace(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        agent a = seed % 8 == 0 ? connecting() : working();
        for (uint64_t i = 0; i < seed % 11; i++) {
            el_lifecycle before = a.life;
            take_random_event(&a, el_random(seed, i));
            assert_true(a.life.phase >= before.phase);
            assert_int_equal(el_lifecycle_is_stopping(&a.life), a.life.phase >= EL_PHASE_STOPPING);
        }
        take_signal(&a, SIGTERM);
        uint64_t waited_ms = 0;
        for (int i = 0; i < 2 && a.life.phase != EL_PHASE_DONE; i++)
            waited_ms += wait_ms(&a);
        assert_int_equal(a.life.phase, EL_PHASE_DONE);
        assert_in_range(waited_ms, 0, GRACE_MS + EL_PARTING_MS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_signal_waits_for_the_workers_and_then_for_etcd),
        cmocka_unit_test(a_node_that_has_not_entered_exits_at_once),
        cmocka_unit_test(the_default_grace_allows_for_two_of_the_longest_save),
        cmocka_unit_test(a_drain_gives_a_save_ten_minutes_unless_a_signal_follows),
        cmocka_unit_test(a_stopped_node_stays_until_the_job_is_saved),
        cmocka_unit_test(an_error_replaces_leaving_but_keeps_its_deadline_and_then_stands),
        cmocka_unit_test(a_failed_job_has_nothing_to_save),
        cmocka_unit_test(a_script_may_run_on_after_its_job_until_a_signal),
        cmocka_unit_test(only_news_of_the_end_is_worth_waiting_for_etcd),
        cmocka_unit_test(the_host_of_etcd_stays_a_moment_for_the_others),
        cmocka_unit_test(a_second_interrupt_exits_at_once),
        cmocka_unit_test(after_any_events_a_signal_ends_the_agent_within_its_grace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
