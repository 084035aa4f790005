#include <signal.h>
#include <sys/wait.h>

#include "chaos/judge/detection.h"
#include "common/base/text.h"
#include "story.h"

static void assert_passes(const story *tale)
{
    el_chaos_verdict verdict;
    el_judge(&tale->evidence, &verdict);
    for (size_t id = 0; id < verdict.count; id++)
        assert_string_equal(verdict.checks[id].finding, "");
    assert_true(verdict.passed);
}

static void assert_fails_only(const story *tale, el_check_id failing, const char *finding)
{
    el_chaos_verdict verdict;
    el_judge(&tale->evidence, &verdict);
    assert_false(verdict.passed);
    assert_contains(verdict.checks[failing].finding, finding);
    for (size_t id = 0; id < verdict.count; id++)
        assert_int_equal(verdict.checks[id].passed, id != failing);
}

/* Leaves the story just after the new generation has formed. */
static story *disturbed(void **state, el_fault_kind kind)
{
    story *tale = *state;
    story_train_to(tale, 20);
    story_inject(tale, kind, 0);
    if (kind == EL_KILL_ALL) story_start_node(tale);
    story_seat(tale);
    return tale;
}

static story *recovered(void **state)
{
    story *tale = disturbed(state, EL_KILL_NODE);
    story_finish(tale);
    return tale;
}

static void read_checkpoint(story *tale, size_t node, int step)
{
    story_log(tale, node, "restored", "'step': %d, 'source': 'checkpoint'", step);
}

static void a_run_that_recovers_from_every_kind_passes(void **state)
{
    story *tale = disturbed(state, EL_KILL_ALL);
    read_checkpoint(tale, 3, 10);
    tale->step = 10;
    const el_fault_kind kinds[] = {EL_JOIN_NODE, EL_KILL_WORKER, EL_KILL_NODE};
    for (size_t i = 0; i < EL_COUNT(kinds); i++) {
        story_train_to(tale, tale->step + 15);
        story_inject(tale, kinds[i], 3);
        story_seat(tale);
        story_log(tale, 4, "restored", "'step': %d, 'source': 'peer'", (int)tale->step);
    }
    story_finish(tale);
    assert_passes(tale);
}

static void a_run_that_was_cut_short_fails(void **state)
{
    story *tale = recovered(state);
    el_copy(tale->evidence.cut_short, EL_FINDING_BYTES, "no progress");
    assert_fails_only(tale, EL_CHECK_FINISHED, "no progress");
}

static void agents_that_exit_before_the_last_step_fail(void **state)
{
    story *tale = disturbed(state, EL_KILL_NODE);
    story_train_to(tale, 60);
    tale->evidence.run.nodes[1].exited = tale->evidence.run.nodes[2].exited = true;
    assert_fails_only(tale, EL_CHECK_FINISHED, "step 60 of 100");
}

static void different_exports_fail(void **state)
{
    story *tale = recovered(state);
    el_copy(tale->evidence.export_difference, EL_FINDING_BYTES, "differ at byte 7");
    assert_fails_only(tale, EL_CHECK_WEIGHTS, "differ at byte 7");
}

static void one_replica_with_other_weights_fails(void **state)
{
    story *tale = recovered(state);
    story_log(tale, 2, "finished", "'digest': 'bad'");
    assert_fails_only(tale, EL_CHECK_WEIGHTS, "node-2 finished with digest bad");
}

static void one_loss_that_differs_in_the_last_digit_fails(void **state)
{
    story *tale = disturbed(state, EL_KILL_NODE);
    story_log_step(tale, 1, ++tale->step);
    story_log(tale, 2, "step", "'step': 21, 'generation': 2, 'loss': 0.0476190477");
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_LOSSES, "node-2 had loss 0.0476190477 at step 21");
}

static void a_step_that_the_reference_lacks_fails(void **state)
{
    story *tale = *state;
    story_log(tale, 1, "step", "'step': 0, 'generation': 1");
    assert_fails_only(recovered(state), EL_CHECK_LOSSES, "which the reference lacks");
}

static void only_a_killed_agent_may_end_badly(void **state)
{
    story *tale = recovered(state);
    el_trace_node *nodes = tale->evidence.run.nodes;
    nodes[0].exited = true;
    nodes[0].wait_status = W_EXITCODE(0, SIGKILL);
    assert_passes(tale);
    nodes[1].wait_status = W_EXITCODE(75, 0);
    assert_fails_only(tale, EL_CHECK_AGENTS, "node-1 exited with code 75");
}

static void an_agent_that_never_exits_fails(void **state)
{
    story *tale = recovered(state);
    tale->evidence.run.nodes[2].exited = false;
    assert_fails_only(tale, EL_CHECK_AGENTS, "node-2 never exited");
}

static void a_survivor_that_exits_fails(void **state)
{
    story *tale = disturbed(state, EL_KILL_WORKER);
    story_log(tale, 1, "worker_exited", "'pid': 1002, 'local_rank': 0");
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_WORKERS, "worker 1002 of node-1 exited");
}

static void a_restart_after_the_last_step_fails(void **state)
{
    story *tale = recovered(state);
    story_start_worker(tale, 1);
    assert_fails_only(tale, EL_CHECK_WORKERS, "node-1 started 2 workers instead of 1");
}

static void reading_a_checkpoint_beside_a_holder_fails(void **state)
{
    story *tale = disturbed(state, EL_KILL_NODE);
    read_checkpoint(tale, 1, 20);
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_NO_CHECKPOINT_READ, "node-1 read the checkpoint of step 20");
}

static void kill_all_does_not_excuse_a_read_after_a_later_fault(void **state)
{
    story *tale = disturbed(state, EL_KILL_ALL);
    story_train_to(tale, 30);
    story_inject(tale, EL_JOIN_NODE, 0);
    story_seat(tale);
    read_checkpoint(tale, 4, 30);
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_NO_CHECKPOINT_READ, "node-4 read");
}

static void survivors_that_repeat_a_step_fail(void **state)
{
    story *tale = disturbed(state, EL_KILL_WORKER);
    tale->step--;
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_NO_REPEAT, "node-0 committed step 20 after step 20");
}

static void a_step_that_only_the_victim_committed_may_be_repeated(void **state)
{
    story *tale = *state;
    story_train_to(tale, 20);
    story_log_step(tale, 0, 21);
    story_finish(disturbed(state, EL_KILL_WORKER));
    assert_passes(tale);
}

static void the_only_worker_may_go_back_to_a_checkpoint_once(void **state)
{
    story *tale = disturbed(state, EL_KILL_ALL);
    story_train_to(tale, 30);
    story_inject(tale, EL_KILL_WORKER, 3);
    story_seat(tale);
    read_checkpoint(tale, 3, 25);
    tale->step = 25;
    story_finish(tale);
    assert_passes(tale);
    story_log_step(tale, 3, TOTAL_STEPS);
    assert_fails_only(tale, EL_CHECK_NO_REPEAT, "node-3 committed step 100 after step 100");
}

static void a_process_left_behind_fails(void **state)
{
    story *tale = recovered(state);
    tale->evidence.processes_left = 2;
    assert_fails_only(tale, EL_CHECK_NO_PROCESS_LEFT, "2 outlived");
}

static void a_run_without_faults_fails(void **state)
{
    story_finish(*state);
    assert_fails_only(*state, EL_CHECK_FAULT_LANDED, "before the first was due");
}

static void faults_outside_training_do_not_count(void **state)
{
    story *tale = *state;
    story_inject(tale, EL_KILL_NODE, 0);
    story_seat(tale);
    story_train_to(tale, TOTAL_STEPS);
    story_inject(tale, EL_KILL_NODE, 1);
    story_seat(tale);
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_FAULT_LANDED, "train for longer");
}

/* Leaves the story with the fault struck, and nothing made of it yet. */
static el_fault *injection(story *tale, el_fault_kind kind)
{
    story_train_to(tale, tale->step + 10);
    size_t index = story_inject(tale, kind, 1);
    return &tale->evidence.run.faults[index];
}

static void seat_because(story *tale, const char *node, el_change_kind kind)
{
    el_changes_add(&tale->changes, node, kind);
    story_seat(tale);
}

static void a_fault_that_nobody_notices_fails(void **state)
{
    story *tale = *state;
    injection(tale, EL_STRAGGLER);
    story_log(tale, 0, "straggler", "'node': 'node-2'");
    story_train_to(tale, 20);
    story_inject(tale, EL_KILL_NODE, 0);
    story_seat(tale);
    story_log(tale, 1, "straggler", "'node': 'node-1'");
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED,
                      "straggler of node-1 at step 10, was not noticed");
}

static void a_fault_that_never_lands_fails(void **state)
{
    story *tale = disturbed(state, EL_KILL_NODE);
    injection(tale, EL_FLIP)->pending = true;
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "had not landed");
}

static void blaming_a_bystander_too_fails(void **state)
{
    story *tale = *state;
    injection(tale, EL_FREEZE_NODE);
    seat_because(tale, "node-10", EL_CHANGE_SILENT);
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "node node-10 silent");
}

static void a_node_may_return_only_after_its_cut_is_mended(void **state)
{
    story *tale = *state;
    el_fault *fault = injection(tale, EL_CUT_PEERS);
    story_seat(tale);
    story_train_to(tale, 20);
    fault->healed_time = tale->now - STEP_SECONDS;
    seat_because(tale, "node-1", EL_CHANGE_JOINED);
    story_finish(tale);
    assert_passes(tale);
    fault->healed_time += 2 * STEP_SECONDS;
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "the job said: node node-1 joined");
}

static void a_cut_node_may_keep_its_seat_if_it_alone_has_the_newest_step(void **state)
{
    story *tale = *state;
    story_train_to(tale, 10);
    story_log_step(tale, 1, tale->step + 1);
    size_t index = story_inject(tale, EL_CUT_PEERS, 1);
    story_seat(tale);
    seat_because(tale, "node-0", EL_CHANGE_CUT_OFF);
    el_trace *trace = &tale->evidence.run;
    assert_null(el_fault_false_blame(trace, index));
    trace->faults[index].node = 2;
    assert_non_null(el_fault_false_blame(trace, index));
}

static void a_flip_excuses_going_back_only_without_a_majority(void **state)
{
    story *tale = disturbed(state, EL_KILL_NODE);
    el_fault *fault = injection(tale, EL_FLIP);
    story_log(tale, 1, "corruption", "'node': null");
    read_checkpoint(tale, 1, 25);
    tale->step = 25;
    story_finish(tale);
    assert_passes(tale);
    fault->world = 3;
    el_chaos_verdict verdict;
    el_judge(&tale->evidence, &verdict);
    assert_false(verdict.checks[EL_CHECK_NO_REPEAT].passed);
    assert_false(verdict.checks[EL_CHECK_NO_CHECKPOINT_READ].passed);
    assert_contains(verdict.checks[EL_CHECK_FAULTS_NOTICED].finding, "with no majority");
}

static void a_scenario_must_be_played_to_its_end(void **state)
{
    story *tale = recovered(state);
    tale->evidence.scripted_faults = 2;
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "1 of the scenario's 2");
}

static void a_kind_that_was_owed_and_never_came_fails(void **state)
{
    story *tale = recovered(state);
    tale->evidence.owed[EL_KILL_NODE] = true;
    assert_passes(tale);
    tale->evidence.owed[EL_DRAIN] = true;
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "the job ended before drain was injected");
}

static void a_fault_that_is_never_overcome_fails_unless_it_came_late(void **state)
{
    story *tale = *state;
    el_fault *fault = injection(tale, EL_FREEZE_NODE);
    story_seat(tale);
    fault->healed_time = tale->now;
    tale->now += 60;
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "was not overcome");
    fault->healed_time = tale->now - 5;
    assert_passes(tale);
}

static void only_the_end_of_the_job_excuses_an_unfinished_kill(void **state)
{
    story *tale = disturbed(state, EL_KILL_NODE);
    injection(tale, EL_KILL_WORKER);
    el_copy(tale->evidence.cut_short, EL_FINDING_BYTES, "no progress");
    el_chaos_verdict verdict;
    el_judge(&tale->evidence, &verdict);
    assert_contains(verdict.checks[EL_CHECK_FAULTS_NOTICED].finding, "was not noticed");
}

static void a_loss_before_any_fault_fails_once_training_has_begun(void **state)
{
    story *tale = *state;
    seat_because(tale, "node-1", EL_CHANGE_SILENT);
    story_train_to(tale, 5);
    tale->now += STEP_SECONDS;
    seat_because(tale, "node-1", EL_CHANGE_JOINED);
    seat_because(tale, "node-2", EL_CHANGE_SILENT);
    assert_fails_only(recovered(state), EL_CHECK_FAULTS_NOTICED,
                      "before any fault, the job said: node node-2 silent");
}

static void corruption_before_any_fault_fails(void **state)
{
    story_log(*state, 0, "corruption", "'node': 'node-2'");
    assert_fails_only(recovered(state), EL_CHECK_FAULTS_NOTICED, "before any fault");
}

static void a_full_disk_awaits_one_save_that_fails_and_one_that_works(void **state)
{
    story *tale = *state;
    const el_trace *run = &tale->evidence.run;
    el_fault *fault = injection(tale, EL_DISK_FULL);
    assert_true(el_fault_awaits_turn(run, 0));
    story_log(tale, 1, "checkpoint_failed", "'reason': 'full'");
    assert_false(el_fault_awaits_turn(run, 0));
    fault->healed_time = tale->now++;
    assert_true(el_fault_awaits_turn(run, 0));
    story_log(tale, 1, "checkpoint", "'step': 10");
    assert_false(el_fault_awaits_turn(run, 0));
}

static void a_faulty_device_must_be_named_and_no_other(void **state)
{
    story *tale = *state;
    injection(tale, EL_WRONG_DEVICE);
    story_seat(tale);
    assert_null(el_fault_detection(&tale->evidence.run, 0));
    story_log(tale, 0, "corruption", "'kind': 'gradient', 'node': 'node-1'");
    assert_string_equal(el_fault_detection(&tale->evidence.run, 0),
                        "a gradient is wrong on node node-1");
    story_log(tale, 0, "corruption", "'kind': 'not_finite', 'node': 'node-2'");
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "a gradient is not finite on node node-2");
}

static void a_second_victim_of_a_poison_needs_a_save_of_the_step_before(void **state)
{
    story *tale = *state;
    el_fault *fault = injection(tale, EL_POISON_BATCH);
    story_seat(tale);
    fault->peer = 2;
    fault->peer_worker = el_trace_worker(&tale->evidence.run, 2, 0);
    story_log(tale, 2, "worker_exited", "'pid': %d", fault->peer_worker);
    story_start_worker(tale, 2);
    seat_because(tale, "node-2", EL_CHANGE_WORKER_KILLED);
    story_log(tale, 0, "checkpoint", "'step': 9");
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "was not noticed");
    story_log(tale, 0, "checkpoint", "'step': 10");
    assert_passes(tale);
}

static void training_must_go_on_while_the_store_is_frozen(void **state)
{
    story *tale = *state;
    el_fault *fault = injection(tale, EL_FREEZE_STORE);
    fault->healed_time = fault->end_time = tale->now++;
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "freeze-store of store at step 10, was not");
    fault->healed_time += 2;
    assert_passes(tale);
}

static void no_save_may_fail_for_want_of_memory(void **state)
{
    story *tale = *state;
    injection(tale, EL_NO_MEMORY)->end_time = tale->now + 1;
    story_log(tale, 0, "checkpoint", "'step': 5");
    assert_null(el_fault_detection(&tale->evidence.run, 0));
    story_log(tale, 1, "checkpoint_failed", "'reason': 'no memory'");
    story_log(tale, 0, "checkpoint", "'step': 15");
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "a save failed: no memory");
}

static void only_a_second_fault_of_its_own_may_quarantine_a_node(void **state)
{
    story *tale = *state;
    el_fault *first = injection(tale, EL_HANG_WORKER);
    story_seat(tale);
    first->end_time = tale->now;
    injection(tale, EL_HANG_WORKER);
    story_seat(tale);
    story_log(tale, 0, "quarantined", "'node': 'node-1', 'reason': 'hung'");
    story_finish(tale);
    assert_passes(tale);
    el_fault *kill = &tale->evidence.run.faults[0];
    kill->kind = EL_KILL_WORKER;
    tale->evidence.run.notices[kill->first_notice].changes.items[0].kind = EL_CHANGE_WORKER_KILLED;
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "node node-1 is quarantined: it hung");
}

static void a_flapping_node_must_be_quarantined(void **state)
{
    story *tale = *state;
    injection(tale, EL_FLAP_NODE)->end_time = tale->now + 1;
    story_seat(tale);
    story_finish(tale);
    assert_fails_only(tale, EL_CHECK_FAULTS_NOTICED, "flap-node of node-1 at step 10, was not");
    story_log(tale, 0, "quarantined", "'node': 'node-1', 'reason': 'crashed'");
    assert_passes(tale);
}

/* The group grows in the second half, and with it everything that a node uses. */
static void take_samples(story *tale, el_measure leaking, int64_t leak)
{
    tale->evidence.has_survivor = true;
    tale->evidence.run.sample_count = 0;
    for (int64_t i = 0; i < 100; i++) {
        el_usage_sample sample = {.nodes = i > 50 && i % 4 ? 9 : 3};
        for (el_measure measure = 0; measure < EL_MEASURES; measure++)
            sample.used[EL_OF_WORKER][measure] = 1000 * (int64_t)sample.nodes + i % 2;
        sample.used[EL_OF_WORKER][leaking] += i * leak / 4;
        el_error err;
        assert_ok(el_trace_add_sample(&tale->evidence.run, &sample, &err));
    }
}

static void a_survivor_that_leaks_fails(void **state)
{
    story *tale = recovered(state);
    tale->evidence.has_survivor = true;
    assert_fails_only(tale, EL_CHECK_FLAT_USAGE, "too few faults");
    take_samples(tale, EL_USED_THREADS, 0);
    assert_passes(tale);
    take_samples(tale, EL_USED_THREADS, 1);
    assert_fails_only(tale, EL_CHECK_FLAT_USAGE, "worker's threads rose");
    take_samples(tale, EL_USED_DESCRIPTORS, 1);
    assert_fails_only(tale, EL_CHECK_FLAT_USAGE, "worker's descriptors rose");
    take_samples(tale, EL_USED_MEMORY_KIB, 256);
    assert_fails_only(tale, EL_CHECK_FLAT_USAGE, "worker's memory_kib rose");
}

static void many_samples_show_a_small_leak(void **state)
{
    (void)state;
    el_usage_sample samples[200];
    for (size_t i = 0; i < EL_COUNT(samples); i++) {
        int64_t late = i >= 100;
        samples[i] = (el_usage_sample){.nodes = 3};
        samples[i].used[EL_OF_AGENT][EL_USED_DESCRIPTORS] = 20 + late;
        samples[i].used[EL_OF_WORKER][EL_USED_DESCRIPTORS] = 15 + 2 * late;
        samples[i].used[EL_OF_WORKER][EL_USED_THREADS] = 3 + late;
    }
    assert_false(el_usage_trend(samples, 200, EL_OF_AGENT, EL_USED_DESCRIPTORS).grew);
    assert_true(el_usage_trend(samples, 200, EL_OF_WORKER, EL_USED_DESCRIPTORS).grew);
    assert_true(el_usage_trend(samples, 200, EL_OF_WORKER, EL_USED_THREADS).grew);
    assert_false(el_usage_trend(samples + 1, 198, EL_OF_WORKER, EL_USED_DESCRIPTORS).grew);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        story_test(a_run_that_recovers_from_every_kind_passes),
        story_test(a_run_that_was_cut_short_fails),
        story_test(agents_that_exit_before_the_last_step_fail),
        story_test(different_exports_fail),
        story_test(one_replica_with_other_weights_fails),
        story_test(one_loss_that_differs_in_the_last_digit_fails),
        story_test(a_step_that_the_reference_lacks_fails),
        story_test(only_a_killed_agent_may_end_badly),
        story_test(an_agent_that_never_exits_fails),
        story_test(a_survivor_that_exits_fails),
        story_test(a_restart_after_the_last_step_fails),
        story_test(reading_a_checkpoint_beside_a_holder_fails),
        story_test(kill_all_does_not_excuse_a_read_after_a_later_fault),
        story_test(survivors_that_repeat_a_step_fail),
        story_test(a_step_that_only_the_victim_committed_may_be_repeated),
        story_test(the_only_worker_may_go_back_to_a_checkpoint_once),
        story_test(a_process_left_behind_fails),
        story_test(a_run_without_faults_fails),
        story_test(faults_outside_training_do_not_count),
        story_test(a_fault_that_nobody_notices_fails),
        story_test(a_fault_that_never_lands_fails),
        story_test(blaming_a_bystander_too_fails),
        story_test(a_node_may_return_only_after_its_cut_is_mended),
        story_test(a_cut_node_may_keep_its_seat_if_it_alone_has_the_newest_step),
        story_test(a_flip_excuses_going_back_only_without_a_majority),
        story_test(a_scenario_must_be_played_to_its_end),
        story_test(a_kind_that_was_owed_and_never_came_fails),
        story_test(a_fault_that_is_never_overcome_fails_unless_it_came_late),
        story_test(only_the_end_of_the_job_excuses_an_unfinished_kill),
        story_test(a_loss_before_any_fault_fails_once_training_has_begun),
        story_test(corruption_before_any_fault_fails),
        story_test(a_full_disk_awaits_one_save_that_fails_and_one_that_works),
        story_test(a_faulty_device_must_be_named_and_no_other),
        story_test(a_second_victim_of_a_poison_needs_a_save_of_the_step_before),
        story_test(training_must_go_on_while_the_store_is_frozen),
        story_test(no_save_may_fail_for_want_of_memory),
        story_test(only_a_second_fault_of_its_own_may_quarantine_a_node),
        story_test(a_flapping_node_must_be_quarantined),
        story_test(a_survivor_that_leaks_fails),
        cmocka_unit_test(many_samples_show_a_small_leak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
