/* Merged steps and rotated files must tell the same story as every line does, at a small cost. */
#include "support.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/monitor/event_reader.h"
#include "common/base/clock.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/workdir/event_history.h"

enum { STEPS = 40000, KILL_AT = 15001, RESTORE_AT = 30003, RESTORED = 27001, ROTATE_EVERY = 9001 };

enum { ROTATIONS = 8 }; /* of both nodes */

static struct {
    size_t bytes_read, lines_parsed;
} cost;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
ssize_t __real_pread(int fd, void *bytes, size_t count, off_t offset);
ssize_t __wrap_pread(int fd, void *bytes, size_t count, off_t offset);
json_t *__real_json_loadb(const char *text, size_t bytes, size_t flags, json_error_t *error);
json_t *__wrap_json_loadb(const char *text, size_t bytes, size_t flags, json_error_t *error);

ssize_t __wrap_pread(int fd, void *bytes, size_t count, off_t offset)
{
    ssize_t got = __real_pread(fd, bytes, count, offset);
    cost.bytes_read += got > 0 ? (size_t)got : 0;
    return got;
}

json_t *__wrap_json_loadb(const char *text, size_t bytes, size_t flags, json_error_t *error)
{
    cost.lines_parsed++;
    return __real_json_loadb(text, bytes, flags, error);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static const char *const NODES[] = {"a", "b"};

/* Writes a run's events, and takes in each single line as the truth. */
typedef struct {
    el_path paths[2];
    FILE *files[2];
    double time;
    int generation;
    size_t bytes;
    el_job_progress progress;
    el_timeline timeline;
} recorded_run;

static void open_file(recorded_run *run, size_t node)
{
    run->files[node] = fopen(run->paths[node].text, "ae");
    assert_non_null(run->files[node]);
}

static EL_PRINTF(2) void say(recorded_run *run, const char *format, ...)
{
    char fields[256], line[320];
    va_list args;
    va_start(args, format);
    el_vformat(fields, sizeof fields, format, args);
    va_end(args);
    for (size_t node = 0; node < 2; node++) {
        run->time += 1e-5;
        el_format(line, sizeof line, "{\"time\": %.6f, \"event\": %s}\n", run->time, fields);
        assert_true(fputs(line, run->files[node]) >= 0);
        run->bytes += strlen(line);
        json_t *event = json_loads(line, 0, NULL);
        el_timeline_add(&run->timeline, &run->progress, NODES[node], event);
        json_decref(event);
    }
}

static void regroup(recorded_run *run, double pause_s)
{
    run->time += pause_s;
    say(run, "\"generation\", \"generation\": %d, \"world\": 2, \"members\": [\"a\", \"b\"]",
        ++run->generation);
}

static void rotate(recorded_run *run, size_t node)
{
    el_error err;
    assert_int_equal(fclose(run->files[node]), 0);
    assert_ok(el_event_history_extend(run->paths[node].text, &err));
    /* As after a crash before the file was renamed. */
    if (node == 0) assert_ok(el_event_history_extend(run->paths[node].text, &err));
    assert_int_equal(unlink(run->paths[node].text), 0);
    open_file(run, node);
}

static void catch_up(el_event_reader *reader)
{
    el_error err;
    bool complete;
    assert_ok(el_event_reader_update(reader, EL_NEVER, &complete, &err));
    assert_true(complete);
}

static void train(recorded_run *run, bool rotates, el_event_reader *follower)
{
    regroup(run, 0);
    for (int step = 1, lines = 1; step <= STEPS; step++, lines++) {
        if (lines == KILL_AT) regroup(run, 3);
        if (lines == RESTORE_AT) {
            regroup(run, 40);
            say(run, "\"restored\", \"step\": %d, \"source\": \"checkpoint\", \"generation\": %d",
                RESTORED, run->generation);
            step = RESTORED + 1;
        }
        run->time += 0.1;
        say(run,
            "\"step\", \"step\": %d, \"generation\": %d, \"total_steps\": %d, \"samples\": 12, "
            "\"loss\": %.9g",
            step, run->generation, STEPS, sin(lines) * (lines % 7 ? 1 : 1e-7));
        if (step % 5000 == 0) say(run, "\"evaluation\", \"step\": %d, \"epoch\": 1", step);
        if (step % 3000 == 1) say(run, "\"checkpoint\", \"step\": %d", step);
        for (size_t node = 0; rotates && node < 2; node++)
            if (lines % (ROTATE_EVERY + 500 * (int)node) == 0) rotate(run, node);
        if (!follower || lines % 777 != 0) continue;
        assert_int_equal(fflush(NULL), 0);
        catch_up(follower);
    }
}

static void record(recorded_run *run, const char *work_dir, bool rotates, el_event_reader *follower)
{
    el_error err;
    el_path folder;
    *run = (recorded_run){.time = 1.7e9};
    assert_ok(el_timeline_init(&run->timeline, &err));
    assert_ok(el_path_join(&folder, work_dir, "events", &err));
    assert_ok(el_make_folder(folder.text, &err));
    for (size_t node = 0; node < 2; node++) {
        assert_ok(el_path_format(&run->paths[node], &err, "%s/%s.jsonl", folder.text, NODES[node]));
        open_file(run, node);
    }
    train(run, rotates, follower);
    for (size_t node = 0; node < 2; node++)
        assert_int_equal(fclose(run->files[node]), 0);
    cost.bytes_read = cost.lines_parsed = 0;
}

static void assert_near(double got, double wanted, double tolerance)
{
    if (!(fabs(got - wanted) <= tolerance)) fail_msg("%.9g is not %.9g", got, wanted);
}

/* Releases both. A mean is blurred where a part of a merged run was known from elsewhere. */
static void assert_same_story(el_event_reader *reader, recorded_run *run, size_t most_blurred)
{
    catch_up(reader);
    const el_job_progress *progress = el_event_reader_tally(reader);
    assert_int_equal(progress->step, STEPS);
    assert_int_equal(progress->steps, run->progress.steps);
    assert_int_equal(progress->samples, run->progress.samples);
    assert_int_equal(progress->pauses[EL_RECOVERY].count, 2);
    assert_near(progress->seconds, run->progress.seconds, 1e-3);
    assert_near(progress->lost_seconds, run->progress.lost_seconds, 0.1);
    assert_near(progress->recent.seconds / progress->recent.steps, 0.1, 1e-3);
    assert_near(el_json_real(progress->last_step, "loss"),
                el_json_real(run->progress.last_step, "loss"), 0);

    const el_timeline *timeline = el_event_reader_timeline(reader);
    assert_true(json_equal(timeline->evaluations, run->timeline.evaluations));
    assert_true(json_equal(timeline->checkpoints, run->timeline.checkpoints));
    assert_true(json_equal(timeline->changes, run->timeline.changes));
    assert_true(json_equal(timeline->marks, run->timeline.marks));
    size_t blurred = 0;
    for (size_t i = 0; i < EL_CURVE_POINTS; i++) {
        const el_curve_point *got = &timeline->curve[i], *wanted = &run->timeline.curve[i];
        assert_int_equal(got->count, wanted->count);
        blurred += fabs(got->sum - wanted->sum) > 1e-6;
        assert_near(got->sum, wanted->sum, 2); /* the most that a sine's values can add up to */
        assert_near(got->least, wanted->least, 1e-8);
        assert_near(got->most, wanted->most, 1e-8);
    }
    assert_in_range(blurred, 0, most_blurred);
    el_event_reader_destroy(reader);
    el_job_progress_deinit(&run->progress);
    el_timeline_deinit(&run->timeline);
}

static el_event_reader *open_reader(const char *work_dir)
{
    el_event_reader *reader;
    el_error err;
    assert_ok(el_event_reader_create(work_dir, &reader, &err));
    return reader;
}

static void few_lines_of_a_long_file_are_parsed(void **state)
{
    static recorded_run run;
    record(&run, *state, false, NULL);
    assert_same_story(open_reader(*state), &run, 0);
    assert_in_range(cost.lines_parsed, 1, STEPS / 8);
}

static void a_rotated_run_tells_the_same_from_few_bytes(void **state)
{
    static recorded_run run;
    record(&run, *state, true, NULL);
    assert_same_story(open_reader(*state), &run, ROTATIONS);
    assert_in_range(cost.bytes_read, 1, run.bytes / 3);
}

static void a_reader_follows_through_rotations(void **state)
{
    static recorded_run run;
    el_event_reader *reader = open_reader(*state);
    record(&run, *state, true, reader);
    assert_same_story(reader, &run, ROTATIONS);
}

static void the_history_is_bounded_and_keeps_the_newest(void **state)
{
    el_error err;
    el_path path;
    assert_ok(el_path_join(&path, *state, "a.jsonl", &err));
    FILE *file = fopen(path.text, "we");
    assert_non_null(file);
    for (int i = 1; i <= 2000; i++)
        assert_true(fprintf(file, "{\"time\": %d, \"text\": \"%10000d\"}\n", i, i) > 0);
    assert_int_equal(fclose(file), 0);
    assert_ok(el_event_history_extend(path.text, &err));
    char *text;
    size_t bytes;
    assert_ok(el_path_format(&path, &err, "%s" EL_HISTORY_SUFFIX, path.text));
    assert_ok(el_read_file(path.text, EL_HISTORY_LIMIT_BYTES, EL_IO, &text, &bytes, &err));
    assert_true(bytes > EL_HISTORY_LIMIT_BYTES / 2);
    assert_true(el_starts_with(text, "{\"time\": ") && el_ends_with(text, " 2000\"}\n"));
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(few_lines_of_a_long_file_are_parsed),
        folder_test(a_rotated_run_tells_the_same_from_few_bytes),
        folder_test(a_reader_follows_through_rotations),
        folder_test(the_history_is_bounded_and_keeps_the_newest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
