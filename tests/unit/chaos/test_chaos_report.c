#include "chaos/report/html.h"
#include "chaos/report/summary.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "story.h"

static void tell(story *tale, el_chaos_verdict *verdict)
{
    story_train_to(tale, 20);
    story_inject(tale, EL_KILL_NODE, 0);
    story_seat(tale);
    story_train_to(tale, TOTAL_STEPS);
    story_inject(tale, EL_JOIN_NODE, 0);
    story_finish(tale);
    el_judge(&tale->evidence, verdict);
}

static char *print(const story *tale, const el_chaos_verdict *verdict)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    assert_non_null(out);
    for (size_t i = 0; i < tale->evidence.run.fault_count; i++)
        el_print_fault(out, &tale->evidence.run, i);
    el_error err;
    assert_ok(el_print_summary(out, &tale->evidence, verdict, &err));
    assert_int_equal(fclose(out), 0);
    return text;
}

static void a_pass_shows_pauses_accuracy_and_digests(void **state)
{
    el_chaos_verdict verdict;
    tell(*state, &verdict);
    char *text = print(*state, &verdict);
    assert_contains(text, "20  kill-node           node-0       3 -> 2       150 ms = 1.5 steps\n");
    assert_contains(text, "2 -> 3      (the run ended first)\n");
    assert_contains(text, "kill-node             150 ms = 1.5 steps (1 fault)\n");
    assert_contains(text, "reference   accuracy 88.50%, digest abc123\n");
    assert_contains(text, "chaos       accuracy 88.50%, digest abc123\n");
    assert_contains(text, "\nPASS");
    free(text);
}

static void a_failure_shows_its_finding(void **state)
{
    story *tale = *state;
    tale->evidence.processes_left = 1;
    el_chaos_verdict verdict;
    tell(tale, &verdict);
    char *text = print(tale, &verdict);
    assert_contains(text, "FAILED  no process was left behind\n            1 outlived");
    assert_contains(text, "\nFAIL: 1 of 10 checks failed\n");
    free(text);
}

static void the_json_report_holds_the_same_facts(void **state)
{
    story *tale = *state;
    el_chaos_verdict verdict;
    tell(tale, &verdict);
    void *folder;
    assert_int_equal(make_test_folder(&folder), 0);
    el_path path;
    el_error err;
    assert_ok(el_path_join(&path, folder, "report.json", &err));
    assert_ok(el_write_json_report(path.text, &tale->evidence, &verdict, &err));
    json_t *report = json_load_file(path.text, 0, NULL);
    assert_int_equal(remove_test_folder(&folder), 0);

    assert_true(el_json_flag(report, "passed"));
    assert_int_equal(json_object_size(json_object_get(report, "checks")), verdict.count);
    assert_string_equal(el_json_text(json_object_get(report, "chaos"), "digest"), "abc123");
    const json_t *faults = json_object_get(report, "faults");
    assert_near(el_json_real(json_array_get(faults, 0), "pause_ms"), 150);
    assert_true(json_is_null(json_object_get(json_array_get(faults, 1), "pause_ms")));
    const json_t *medians = json_object_get(report, "medians");
    assert_near(el_json_real(json_object_get(medians, "kill-node"), "pause_steps"), 1.5);
    json_decref(report);
}

static char *html_of(const el_html_report *page)
{
    void *folder;
    assert_int_equal(make_test_folder(&folder), 0);
    el_path path;
    el_error err;
    assert_ok(el_path_join(&path, folder, "report.html", &err));
    assert_ok(el_write_html(path.text, page, &err));
    char *text;
    size_t bytes;
    assert_ok(el_read_file(path.text, 1 << 20, EL_IO, &text, &bytes, &err));
    assert_int_equal(remove_test_folder(&folder), 0);
    return text;
}

static void the_page_escapes_what_others_wrote(void **state)
{
    story *tale = *state;
    el_chaos_verdict verdict;
    el_copy(tale->evidence.cut_short, EL_FINDING_BYTES, "<script>");
    tell(tale, &verdict);
    el_copy(tale->evidence.run.nodes[0].name, EL_NODE_NAME_BYTES, "<script>");
    char *text = html_of(
        &(el_html_report){"a&b<script>", &tale->evidence.run, &tale->evidence.reference, &verdict});
    assert_contains(text, "FAIL</span> a&#38;b&#60;script&#62;");
    assert_contains(text, "kill-node of &#60;script&#62; at step 20");
    assert_null(strstr(text, "<script"));
    free(text);
}

static void a_page_needs_only_a_trace(void **state)
{
    story *tale = *state;
    char *text = html_of(&(el_html_report){.title = "empty", .run = &(el_trace){0}});
    assert_null(strstr(text, "<svg"));
    free(text);
    story_finish(tale);
    text = html_of(&(el_html_report){.title = "calm", .run = &tale->evidence.run});
    assert_contains(text, "aria-label=\"Loss\"");
    assert_null(strstr(text, "nan"));
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        story_test(a_pass_shows_pauses_accuracy_and_digests),
        story_test(a_failure_shows_its_finding),
        story_test(the_json_report_holds_the_same_facts),
        story_test(the_page_escapes_what_others_wrote),
        story_test(a_page_needs_only_a_trace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
