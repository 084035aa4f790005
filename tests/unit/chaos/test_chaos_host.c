/* The parts that touch files and processes. */
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "chaos/cluster/run_folder.h"
#include "chaos/cluster/stall_timer.h"
#include "chaos/cluster/tools.h"
#include "chaos/inject/damage.h"
#include "chaos/trace/event_tail.h"
#include "common/base/process.h"
#include "support.h"

static el_path append(const char *folder, const char *name, const char *text)
{
    el_path path;
    el_path parent;
    el_error err;
    assert_ok(el_path_join(&path, folder, name, &err));
    el_path_parent(&parent, path.text);
    assert_ok(el_make_folder(parent.text, &err));
    int fd = open(path.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    assert_true(el_write_all(fd, text, strlen(text)));
    el_close(&fd);
    return path;
}

static void a_follower_waits_for_the_file_and_for_whole_lines(void **state)
{
    el_trace trace = {0};
    el_event_tail tail = {.fd = -1};
    el_error err;
    assert_ok(el_trace_add_node(&trace, "a", &err));
    assert_ok(el_event_tail_read(&tail, *state, &trace, 0, &err));
    append(*state, "events/a.jsonl", "{\"event\": \"step\", \"step\": 1}\n{\"event\": \"st");
    assert_ok(el_event_tail_read(&tail, *state, &trace, 0, &err));
    assert_int_equal(trace.commit_count, 1);
    append(*state, "events/a.jsonl", "ep\", \"step\": 2}\n");
    assert_ok(el_event_tail_read(&tail, *state, &trace, 0, &err));
    assert_int_equal(trace.commit_count, 2);
    el_event_tail_deinit(&tail);
    el_trace_deinit(&trace);
}

static void files_differ_by_a_byte_by_length_or_by_absence(void **state)
{
    el_path original = append(*state, "original", "weights");
    el_error err;
    assert_ok(el_compare_files(original.text, append(*state, "same", "weights").text, &err));
    el_path changed = append(*state, "changed", "weigh7s");
    assert_int_equal(el_compare_files(original.text, changed.text, &err), EL_IO);
    assert_contains(err.message, "differ at byte 5");
    el_path longer = append(*state, "longer", "weights!");
    assert_int_equal(el_compare_files(original.text, longer.text, &err), EL_IO);
    assert_contains(err.message, "differ at byte 7");
    assert_ok(el_remove_tree(longer.text, &err));
    assert_int_equal(el_compare_files(original.text, longer.text, &err), EL_IO);
    assert_contains(err.message, "cannot read");
}

static void a_work_folder_that_holds_anything_is_refused(void **state)
{
    el_path made;
    el_error err;
    assert_ok(el_chaos_folder_make(*state, "job.json", &made, &err));
    assert_int_equal(el_chaos_folder_make(*state, "job.json", &made, &err), EL_INVALID);
    assert_contains(err.message, "is not empty");
}

static void each_run_gets_a_default_folder_of_its_own(void **state)
{
    assert_int_equal(chdir(*state), 0);
    el_path made;
    el_error err;
    assert_ok(el_chaos_folder_make(NULL, "jobs/small.json", &made, &err));
    assert_ok(el_chaos_folder_make(NULL, "jobs/small.json", &made, &err));
    assert_string_equal(made.text, "runs/small-chaos-2");
    assert_int_equal(chdir(".."), 0);
}

static void a_failed_program_is_quoted(void **state)
{
    append(*state, "logs/node-1.log", "starting\nerror: the disk is full\n");
    el_error err;
    assert_int_equal(el_chaos_fail_for_exit(*state, "node-1", W_EXITCODE(1, 0), &err), EL_IO);
    assert_contains(err.message, "node-1 exited with code 1");
    assert_contains(err.message, "node-1.log ends with: error: the disk is full");
}

static void only_a_new_step_calms_the_watchdog(void **state)
{
    (void)state;
    el_stall_timer stall_timer = el_stall_timer_start("the run", 100);
    el_trace trace = {.commit_count = 1};
    el_error err;
    stall_timer.progress_time -= 101;
    assert_ok(el_stall_timer_check(&stall_timer, &trace, &err));
    stall_timer.progress_time -= 101;
    assert_int_equal(el_stall_timer_check(&stall_timer, &trace, &err), EL_IO);
    assert_contains(err.message, "the run made no progress for 100 s");
}

static void an_orphan_is_found_and_killed(void **state)
{
    (void)state;
    el_children children;
    el_error err;
    assert_ok(el_children_init(&children, &err));
    el_words argv = {.items = {"sh", "-c", "sleep 1000 &"}, .count = 3};
    pid_t shell;
    assert_ok(el_spawn(&(el_spawn_options){.argv = &argv}, &shell, &err));
    assert_true(el_is_child_of(shell, getpid()));
    assert_false(el_is_child_of(shell, getppid()));
    int wait_status;
    while (el_children_collect(&wait_status) != shell)
        assert_ok(el_children_wait(&children, 1, &err));
    assert_int_equal(el_children_kill_leftovers(&children, 0), 1);
    assert_int_equal(el_children_kill_leftovers(&children, 0), 0);
    el_children_deinit(&children);
}

static void an_inherited_child_is_spared(void **state)
{
    (void)state;
    el_error err;
    el_words argv = {.items = {"sleep", "1000"}, .count = 2};
    pid_t child;
    assert_ok(el_spawn(&(el_spawn_options){.argv = &argv}, &child, &err));
    el_children children;
    assert_ok(el_children_init(&children, &err));
    assert_int_equal(el_children_kill_leftovers(&children, 0), 0);
    assert_true(el_is_child_of(child, getpid()));
    el_kill_and_reap(child);
    el_children_deinit(&children);
}

static void an_older_note_on_the_same_step_does_not_show_damage_found(void **state)
{
    append(*state, "checkpoints/step-5-a/damaged.txt", "earlier");
    append(*state, "checkpoints/step-5-b/shard.lmdb", "weights");
    el_path damaged;
    el_error err;
    assert_ok(el_damage_newest(*state, &damaged, &err));
    assert_false(el_damage_was_found(*state, &damaged));
    append(*state, "checkpoints/step-5-b/damaged.txt", "now");
    assert_true(el_damage_was_found(*state, &damaged));
}

static void a_signal_fails_every_later_wait(void **state)
{
    (void)state;
    el_children children;
    el_error err;
    assert_ok(el_children_init(&children, &err));
    assert_int_equal(raise(SIGINT), 0);
    assert_int_equal(el_children_wait(&children, 0, &err), EL_IO);
    assert_int_equal(el_children_wait(&children, 0, &err), EL_IO);
    assert_string_equal(err.message, "interrupted");
    el_children_deinit(&children);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(a_follower_waits_for_the_file_and_for_whole_lines),
        folder_test(files_differ_by_a_byte_by_length_or_by_absence),
        folder_test(a_work_folder_that_holds_anything_is_refused),
        folder_test(each_run_gets_a_default_folder_of_its_own),
        folder_test(a_failed_program_is_quoted),
        cmocka_unit_test(only_a_new_step_calms_the_watchdog),
        cmocka_unit_test(an_orphan_is_found_and_killed),
        cmocka_unit_test(an_inherited_child_is_spared),
        folder_test(an_older_note_on_the_same_step_does_not_show_damage_found),
        cmocka_unit_test(a_signal_fails_every_later_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
