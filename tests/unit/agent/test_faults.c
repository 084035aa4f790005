#include <signal.h>
#include <sys/wait.h>

#include "agent/quarantine/faults.h"
#include "support.h"

/* With the regrouping, a hang costs the group 3 s. */
enum { START_MS = 1000000, FACTOR = 40, STALL_MS = 2500, COST_MS = 3000, FIRST_MS = 120000 };

typedef struct {
    el_fault_count faults;
    uint64_t now_ms;
    int64_t step;
} patient;

static patient admit(void)
{
    return (patient){.faults.factor = FACTOR, .now_ms = START_MS, .step = 10};
}

static void suffer(patient *p, el_node_fault fault)
{
    fault.step = p->step;
    fault.what = "is sick";
    el_faults_add(&p->faults, &fault, p->now_ms);
}

static void hang(patient *p, uint64_t workers)
{
    suffer(p, (el_node_fault){.workers = workers, .lost_ms = STALL_MS});
}

static bool review(patient *p, uint64_t later_ms, el_fault_facts facts)
{
    facts.step = p->step;
    return el_faults_review(&p->faults, &facts, p->now_ms += later_ms);
}

/* The others have trained on meanwhile. */
static void come_back(patient *p)
{
    p->step += 5;
    assert_false(review(p, EL_MAX(p->faults.term.length_ms, COST_MS), (el_fault_facts){0}));
    assert_int_equal(p->faults.term.until_ms, 0);
}

static void the_first_fault_is_free_and_then_the_terms_double_until_the_node_gives_up(void **state)
{
    (void)state;
    patient p = admit();
    hang(&p, 1);
    assert_int_equal(p.faults.term.until_ms, 0);
    for (uint64_t length_ms = FIRST_MS; length_ms <= 16 * (uint64_t)FIRST_MS; length_ms *= 2) {
        assert_false(review(&p, 0, (el_fault_facts){.unneeded = true}));
        assert_false(review(&p, 2000, (el_fault_facts){.unneeded = true}));
        come_back(&p);
        hang(&p, 1);
        assert_int_equal(p.faults.term.until_ms, p.now_ms + length_ms);
    }
    assert_false(review(&p, 10000, (el_fault_facts){0})); /* the job needs it */
    assert_false(review(&p, 50, (el_fault_facts){.unneeded = true}));
    assert_true(review(&p, 2000, (el_fault_facts){.unneeded = true}));
}

static void at_no_rate_of_faults_does_the_group_lose_a_twentieth(void **state)
{
    (void)state;
    for (uint64_t sound_ms = 1; sound_ms < 100 * (uint64_t)FIRST_MS; sound_ms += sound_ms / 4 + 1) {
        patient p = admit();
        hang(&p, 1);
        come_back(&p);
        uint64_t since_ms = p.now_ms;
        for (uint64_t count = 1; count < 50; count++) {
            assert_false(review(&p, sound_ms, (el_fault_facts){0}));
            hang(&p, 1);
            come_back(&p);
            assert_true(20 * count * COST_MS < p.now_ms - since_ms);
        }
    }
}

static void faults_are_forgotten_after_a_sound_while(void **state)
{
    (void)state;
    patient p = admit();
    for (int i = 0; i < 20; i++) {
        hang(&p, 1);
        assert_int_equal(p.faults.term.until_ms, 0);
        come_back(&p);
        assert_false(review(&p, 4 * (uint64_t)FIRST_MS, (el_fault_facts){0}));
    }
}

static void a_step_that_nobody_gets_past_is_not_the_nodes_fault(void **state)
{
    (void)state;
    patient p = admit();
    for (int i = 0; i < 20; i++) {
        hang(&p, 1);
        assert_false(review(&p, COST_MS, (el_fault_facts){0}));
        assert_int_equal(p.faults.term.until_ms, 0);
    }
    assert_int_equal(p.faults.count, 0);
}

static void a_fault_that_takes_all_holders_is_taken_back(void **state)
{
    (void)state;
    patient p = admit();
    hang(&p, 1);
    come_back(&p);
    hang(&p, 1);
    assert_int_not_equal(p.faults.term.until_ms, 0);
    assert_false(review(&p, 50, (el_fault_facts){.no_holder = true}));
    assert_int_equal(p.faults.term.until_ms, 0);
    come_back(&p);
    assert_int_equal(p.faults.count, 1);
}

static void failed_joins_count_without_a_step_and_workers_that_fail_together_once(void **state)
{
    (void)state;
    patient p = admit();
    for (int round = 1; round <= 2; round++) {
        for (size_t i = 0; i < 8; i++)
            suffer(&p, (el_node_fault){EL_FAULT_CERTAIN, .workers = (uint64_t)1 << i});
        assert_int_equal(p.faults.count, round);
    }
    assert_int_equal(p.faults.term.length_ms, 20000);
    assert_int_equal(el_faults_withheld(&p.faults, 8), 0); /* the job may need them */
    assert_int_equal(el_faults_withheld(&p.faults, 64), 0xff);
}

static void a_wrong_device_is_out_at_once_and_even_if_it_is_the_only_one(void **state)
{
    (void)state;
    patient p = admit();
    suffer(&p, (el_node_fault){EL_FAULT_WRONG, .workers = 1});
    assert_int_equal(p.faults.term.length_ms, 3600000);
    uint64_t until_ms = p.faults.term.until_ms;
    p.now_ms += COST_MS;
    hang(&p, 2);
    assert_int_equal(el_faults_withheld(&p.faults, 3), 3);
    assert_int_equal(el_faults_withheld(&p.faults, 2), 1);
    assert_false(review(&p, 50, (el_fault_facts){.no_holder = true}));
    assert_int_equal(p.faults.term.until_ms, until_ms);
    assert_int_equal(el_faults_withheld(&p.faults, 1), 1);
}

static void a_factor_of_zero_turns_it_off(void **state)
{
    (void)state;
    patient p = admit();
    p.faults.factor = 0;
    for (int i = 0; i < 10; i++) {
        suffer(&p, (el_node_fault){EL_FAULT_WRONG, .workers = 1});
        assert_false(review(&p, COST_MS, (el_fault_facts){.unneeded = true}));
        assert_int_equal(p.faults.term.until_ms, 0);
    }
}

static void kills_are_told_from_crashes_also_through_a_shell(void **state)
{
    (void)state;
    assert_true(el_faults_is_outside_kill(W_EXITCODE(0, SIGKILL)));
    assert_true(el_faults_is_outside_kill(W_EXITCODE(128 + SIGTERM, 0)));
    assert_false(el_faults_is_outside_kill(W_EXITCODE(0, SIGSEGV)));
    assert_false(el_faults_is_outside_kill(W_EXITCODE(128 + SIGABRT, 0)));
    assert_false(el_faults_is_outside_kill(W_EXITCODE(SIGKILL, 0)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_fault_is_free_and_then_the_terms_double_until_the_node_gives_up),
        cmocka_unit_test(at_no_rate_of_faults_does_the_group_lose_a_twentieth),
        cmocka_unit_test(faults_are_forgotten_after_a_sound_while),
        cmocka_unit_test(a_step_that_nobody_gets_past_is_not_the_nodes_fault),
        cmocka_unit_test(a_fault_that_takes_all_holders_is_taken_back),
        cmocka_unit_test(failed_joins_count_without_a_step_and_workers_that_fail_together_once),
        cmocka_unit_test(a_wrong_device_is_out_at_once_and_even_if_it_is_the_only_one),
        cmocka_unit_test(a_factor_of_zero_turns_it_off),
        cmocka_unit_test(kills_are_told_from_crashes_also_through_a_shell),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
