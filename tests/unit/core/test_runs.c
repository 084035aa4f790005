/* What one run of a program makes of another's checkpoints, through libelastic's public calls. */
#include "support.h"

#include <glob.h>
#include <math.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/channel.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/protocol/messages.h"
#include "elastic.h"
#include "storage/checkpoint.h"

enum { GRADIENT, LOSS };

/* An epoch is one step, of two micro-batches. Each adds 1 to "a". */
typedef struct {
    elastic_config config;
    float a, b;
    bool tied;
    const char *b_name, *later_b_name;
    float losses[8]; /* of each epoch's second micro-batch; the first has 0 */
    elastic_tensor tensors[2];

    /* What the last run came to. */
    elastic_error err;
    char changes[256];
    unsigned steps;
    float train_loss;
    elastic_score best;
} program;

static elastic_status describe(void *user, elastic_state *out, elastic_error *err)
{
    (void)err;
    program *p = user;
    p->tensors[0] = (elastic_tensor){.name = "a", .dtype = "F32", .data = &p->a};
    p->tensors[1] =
        (elastic_tensor){.name = p->b_name, .dtype = "F32", .data = p->tied ? &p->a : &p->b};
    *out = (elastic_state){.tensors = p->tensors, .tensor_count = 2};
    return ELASTIC_OK;
}

static elastic_status adopt(void *user, const elastic_state *state, bool only, elastic_error *err)
{
    (void)only, (void)err;
    program *p = user;
    memcpy(&p->a, state->tensors[0].data, sizeof p->a);
    memcpy(p->tied ? &p->a : &p->b, state->tensors[1].data, sizeof p->b);
    el_copy(p->changes, sizeof p->changes, state->changed_settings ? state->changed_settings : "");
    return ELASTIC_OK;
}

static void init(program *p, const char *folder)
{
    static const elastic_sum train_sums[] = {{"gradient", 1, ELASTIC_MEAN},
                                             {"loss", 1, ELASTIC_METRIC_TOTAL}};
    static const elastic_sum test_sums[] = {{"one", 1, ELASTIC_MEAN}, {"loss", 1, ELASTIC_TOTAL}};
    assert_int_equal(chdir(folder), 0);
    *p = (program){.b_name = "b",
                   .config = {.size = sizeof p->config,
                              .work_dir = "work",
                              .callbacks = {describe, adopt, p},
                              .settings = "{}",
                              .epochs = 1,
                              .train_samples = 2,
                              .test_samples = 2,
                              .global_batch = 2,
                              .micro_batch = 1,
                              .train_sums = train_sums,
                              .train_sum_count = 2,
                              .test_sums = test_sums,
                              .test_sum_count = 2}};
}

static elastic_status do_task(program *p, elastic_job *job, const elastic_task *task)
{
    for (elastic_micro micro; elastic_take(job, &micro);) {
        elastic_add(job, &micro, GRADIENT, &(float){1});
        elastic_add(job, &micro, LOSS, micro.index == 1 ? &p->losses[task->epoch - 1] : NULL);
    }
    bool committed;
    elastic_status status = elastic_commit(job, &committed, &p->err);
    if (!committed) return status;
    float loss = *elastic_result(job, LOSS);
    if (task->kind == ELASTIC_TRAIN) {
        p->a += *elastic_result(job, GRADIENT);
        p->train_loss = loss;
        p->steps++;
        if (p->later_b_name) p->b_name = p->later_b_name;
    }
    const elastic_metric metrics[] = {{"loss", loss}, {"twice", 2 * loss}};
    return elastic_report(job, metrics, EL_COUNT(metrics), &p->err);
}

static elastic_status run(program *p)
{
    elastic_job *job = NULL;
    elastic_task task;
    p->a = p->b = 0;
    p->steps = 0;
    elastic_status status = elastic_open(&p->config, &job, &p->err);
    while (!status && !(status = elastic_next(job, &task, &p->err)) && task.kind >= ELASTIC_TRAIN)
        status = do_task(p, job, &task);
    if (status || !elastic_best(job, &p->best)) p->best = (elastic_score){0};
    elastic_close(job);
    return status;
}

static void assert_trains(program *p, unsigned steps)
{
    if (run(p) != ELASTIC_OK) fail_msg("%s", p->err.message);
    assert_int_equal(p->steps, steps);
}

static void assert_refused(program *p, const char *words)
{
    assert_int_equal(run(p), ELASTIC_INVALID);
    assert_int_equal(p->steps, 0);
    assert_contains(p->err.message, words);
}

static el_path read_newest(el_manifest *out)
{
    el_error err;
    el_path path;
    glob_t found;
    assert_int_equal(glob("work/checkpoints/step-*", 0, NULL, &found), 0);
    assert_ok(el_path_format(&path, &err, "%s", found.gl_pathv[found.gl_pathc - 1]));
    globfree(&found);
    assert_ok(el_manifest_read(path.text, out, &err));
    return path;
}

/* Takes from the newest checkpoint all that the first release did not write. */
static void make_released(void)
{
    static const char *const keys[] = {"settings_version", "device", "has_begun", "score_metric",
                                       "score_is_lowest"};
    el_manifest manifest;
    el_path path = read_newest(&manifest);
    for (size_t i = 0; i < EL_COUNT(keys); i++) {
        (void)json_object_del(manifest.run, keys[i]);
        (void)json_object_del(json_object_get(manifest.run, "best"), keys[i]);
    }
    el_error err;
    char *text;
    assert_ok(el_manifest_encode(&manifest, &text, &err));
    assert_ok(el_path_join(&path, path.text, "manifest.json", &err));
    assert_ok(el_replace_file(path.text, text, strlen(text), &err));
    free(text);
    el_manifest_deinit(&manifest);
}

static void other_arguments_are_another_job_until_the_change_is_accepted(void **state)
{
    program p;
    init(&p, *state);
    p.config.arguments = (const char *[]){"--lr", "0.5", "--out", "a", NULL};
    assert_trains(&p, 1);
    p.config.arguments = (const char *[]){"--out", "b", "--lr=0.5", "--tag", "x", NULL};
    assert_refused(&p, "arguments.tag: \"x\" here, nothing there");
    p.config.ignored_arguments = (const char *[]){"--tag", NULL};
    assert_trains(&p, 0);
    assert_string_equal(p.changes, "");
    p.config.arguments = (const char *[]){"--lr", "0.25", NULL};
    p.config.epochs = 2;
    assert_refused(&p, "arguments.lr: 0.25 here, 0.5 there");
    assert_contains(p.err.message, "--accept-changes");
    p.config.accept_changes = true;
    assert_trains(&p, 1);
    assert_contains(p.changes, "\"arguments.lr\":0.5");
}

static void a_file_that_the_run_wrote_may_keep_changing(void **state)
{
    program p;
    el_error err;
    init(&p, *state);
    p.config.arguments = (const char *[]){"--dump", "a.json", NULL};
    for (const char *text = "abc"; *text; text++, p.config.epochs++) {
        assert_trains(&p, 1);
        assert_ok(el_replace_file("a.json", text, 1, &err));
    }
}

/* In main, for a process that is given arguments. */
static int run_as_program(void)
{
    program p;
    init(&p, ".");
    p.config.settings = NULL;
    return run(&p) == ELASTIC_OK ? 0 : elastic_fail(&p.err);
}

static int exit_code_with(const char *argument)
{
    pid_t pid;
    int status;
    char *const argv[] = {(char *)"program", (char *)argument, NULL};
    assert_int_equal(posix_spawn(&pid, "/proc/self/exe", NULL, NULL, argv, environ), 0);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void a_program_without_settings_is_known_by_its_command_line(void **state)
{
    assert_int_equal(chdir(*state), 0);
    assert_int_equal(exit_code_with("--width=8"), 0);
    assert_int_equal(exit_code_with("--width=8"), 0);
    assert_int_equal(exit_code_with("--width=9"), 2);
}

static void an_unnamed_number_of_epochs_may_be_raised(void **state)
{
    program p;
    init(&p, *state);
    p.config.arguments = (const char *[]){"1", "--depth", "1", NULL};
    assert_trains(&p, 1);
    p.config.epochs = 3;
    p.config.arguments = (const char *[]){"3", "--depth", "3", NULL};
    assert_refused(&p, "arguments.depth");
    p.config.arguments = (const char *[]){"3", "--depth", "1", NULL};
    assert_trains(&p, 2);
}

static void a_released_checkpoint_resumes_with_its_best_and_the_new_keys(void **state)
{
    program p;
    init(&p, *state);
    p.losses[0] = 5;
    p.config.settings = "{\"optimizer\": \"AdamW\", \"optimizer.decoupled_weight_decay\": true}";
    assert_trains(&p, 1);
    p.config.epochs = 2;
    p.config.arguments = (const char *[]){"--lr", "0.5", NULL};
    p.config.settings =
        "{\"optimizer\": \"AdamW\", \"data.fingerprint\": \"ab\", \"schedule.T_max\": 7}";
    assert_refused(&p, "data.fingerprint");
    make_released();
    assert_trains(&p, 1);
    assert_string_equal(p.changes, "{\"epochs\":1}");
    assert_int_equal(p.best.step, 1);
}

static void raising_the_epochs_does_not_stretch_a_released_schedule(void **state)
{
    program p;
    init(&p, *state);
    p.config.settings = "{\"schedule.name\": \"cosine\"}";
    assert_trains(&p, 1);
    make_released();
    p.config.epochs = 2;
    p.config.settings = "{\"schedule.name\": \"cosine\", \"schedule.length\": 2}";
    assert_refused(&p, "set schedule.epochs to 1");
    p.config.settings =
        "{\"schedule.name\": \"cosine\", \"schedule.length\": 1, \"schedule.min_lr\": 0.5}";
    assert_refused(&p, "schedule.min_lr");
    p.config.settings = "{\"schedule.name\": \"cosine\", \"schedule.length\": 1}";
    assert_trains(&p, 1);
}

static void the_best_is_by_one_metric_in_one_direction_and_never_nan(void **state)
{
    program p;
    init(&p, *state);
    memcpy(p.losses, (float[]){NAN, 3, 1, -INFINITY, 2, 9, 8}, 7 * sizeof(float));
    p.config.best_is_lowest = true;
    assert_trains(&p, 1);
    assert_int_equal(p.best.step, 0);
    p.config.epochs = 5;
    assert_trains(&p, 4);
    assert_true(p.best.step == 3 && p.best.score == 1);
    p.config.epochs = 6;
    p.config.best_metric = "twice";
    assert_trains(&p, 1);
    assert_true(p.best.step == 6 && p.best.score == 18);
    p.config.epochs = 7;
    p.config.best_is_lowest = false;
    assert_trains(&p, 1);
    assert_true(p.best.step == 7 && p.best.score == 16);
    p.config.epochs = 8;
    p.config.best_metric = "accuracy";
    assert_int_equal(run(&p), ELASTIC_INVALID);
    assert_contains(p.err.message, "picked by \"accuracy\"");
}

static void a_metric_that_is_not_finite_is_nan_for_that_task_alone(void **state)
{
    program p;
    init(&p, *state);
    memcpy(p.losses, (float[]){INFINITY, NAN, 0.25F}, 3 * sizeof(float));
    for (p.config.epochs = 1; p.config.epochs <= 2; p.config.epochs++) {
        assert_trains(&p, 1);
        assert_true(isnan(p.train_loss));
    }
    assert_trains(&p, 1);
    assert_true(p.train_loss == 0.25F && p.a == 3);
}

static void tied_tensors_load_as_one(void **state)
{
    static const char only_a[] =
        "\x38\0\0\0\0\0\0\0"
        "{\"a\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[0,4]}}   "
        "\0\0\x80\x40";
    program p;
    init(&p, *state);
    assert_trains(&p, 1);
    el_error err;
    assert_ok(el_replace_file("a.safetensors", only_a, sizeof only_a - 1, &err));
    p.config.work_dir = "from-file";
    p.config.load_from = "a.safetensors";
    assert_refused(&p, "b: F32 [] in the model, missing there");
    p.tied = true;
    assert_trains(&p, 1);
    assert_true(p.a == 5);

    p.config.work_dir = "from-untied";
    p.config.load_from = "work";
    assert_refused(&p, "a and b are one tensor in the model, but differ there");
    p.config.allow_mismatch = "b";
    assert_trains(&p, 1);
    assert_true(p.a == 2);
}

static void a_run_of_a_gpu_goes_on_on_a_cpu_only_if_asked(void **state)
{
    program p;
    init(&p, *state);
    p.config.computes_on_gpu = true;
    p.config.numerics = "H100, CUDA 13.0, cuDNN 9.1.0";
    assert_trains(&p, 1);
    p.config.computes_on_gpu = false;
    p.config.fell_back_to_cpu = true;
    assert_trains(&p, 0);
    p.config.epochs = 2;
    assert_refused(&p, "was on a GPU");
    make_released();
    assert_refused(&p, "--device cpu");
    assert_int_equal(setenv("ELASTIC_ALLOW_UNLIKE", "1", 1), 0);
    assert_trains(&p, 1);
    assert_int_equal(unsetenv("ELASTIC_ALLOW_UNLIKE"), 0);
}

static void checkpoints_keep_the_class_names(void **state)
{
    program p;
    init(&p, *state);
    p.config.class_names = (const char *[]){"cat", "caf\xe9"};
    p.config.class_count = 2;
    assert_trains(&p, 1);
    el_manifest manifest;
    char names[64];
    (void)read_newest(&manifest);
    el_json_show(names, sizeof names, json_object_get(manifest.run, "class_names"));
    assert_string_equal(names, "[\"cat\", \"caf?\"]");
    el_manifest_deinit(&manifest);
}

static void a_state_that_cannot_be_saved_is_refused_before_the_first_step(void **state)
{
    program p;
    init(&p, *state);
    p.b_name = "a";
    assert_refused(&p, "two tensors are named a");
}

static void a_state_that_becomes_so_in_the_first_step_is_refused_then(void **state)
{
    program p;
    init(&p, *state);
    p.config.epochs = 4;
    p.later_b_name = "a";
    assert_int_equal(run(&p), ELASTIC_INVALID);
    assert_int_equal(p.steps, 1);
    assert_contains(p.err.message, "two tensors are named a");
}

static void sums_whose_bounds_cannot_be_saved_are_refused(void **state)
{
    program p;
    init(&p, *state);
    p.config.train_sums = (elastic_sum[]){{"a", 1, ELASTIC_MEAN}, {"a", 1, ELASTIC_MEAN}};
    assert_refused(&p, "two sums have the name a");
    p.config.train_sums = (elastic_sum[]){{"a", 1, ELASTIC_MEAN}, {"caf\xe9", 1, ELASTIC_MEAN}};
    assert_refused(&p, "sum 1 needs a name in UTF-8");
}

static void a_job_that_has_failed_can_only_be_closed(void **state)
{
    program p;
    elastic_job *job;
    elastic_task task;
    init(&p, *state);
    p.b_name = "a";
    assert_int_equal(elastic_open(&p.config, &job, &p.err), ELASTIC_OK);
    assert_int_equal(elastic_next(job, &task, &p.err), ELASTIC_INVALID);
    p.b_name = "b";
    assert_int_equal(elastic_next(job, &task, &p.err), ELASTIC_INVALID);
    assert_contains(p.err.message, "can only be closed");
    elastic_close(job);
}

static void a_config_of_the_first_release_is_taken_and_no_shorter_one(void **state)
{
    program p;
    init(&p, *state);
    p.config.best_metric = "beyond its end";
    p.config.size = offsetof(elastic_config, arguments) - 1;
    assert_refused(&p, "elastic_config.size");
    p.config.size++;
    assert_trains(&p, 1);
}

/* Makes this process a worker. fds[0] is the agent's end. */
static void attach_agent(int fds[2])
{
    char number[16];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds), 0);
    el_format(number, sizeof number, "%d", fds[1]);
    assert_int_equal(setenv(EL_AGENT_FD_VARIABLE, number, 1), 0);
    assert_int_equal(setenv(EL_AGENT_HOST_VARIABLE, "127.0.0.1", 1), 0);
}

static void detach_agent(int fds[2])
{
    assert_int_equal(unsetenv(EL_AGENT_FD_VARIABLE), 0);
    el_close(&fds[0]);
    el_close(&fds[1]);
}

static void the_agent_hears_of_the_outermost_busy_call(void **state)
{
    program p;
    int fds[2];
    elastic_job *job;
    init(&p, *state);
    attach_agent(fds);
    assert_int_equal(elastic_open(&p.config, &job, &p.err), ELASTIC_OK);
    for (const char *call = "-++-+--+-"; *call; call++)
        elastic_busy(job, *call == '+');
    elastic_close(job);
    el_close(&fds[1]);
    char heard[16] = "";
    el_lines inbox = {0};
    el_worker_message message;
    while (el_lines_read(&inbox, fds[0]))
        for (json_t *object; (object = el_lines_take(&inbox)); json_decref(object))
            if (el_worker_message_from_json(object, &message) && message.type == EL_WORKER_BUSY)
                el_append(heard, sizeof heard, "%c", message.busy ? '+' : '-');
    el_lines_deinit(&inbox);
    detach_agent(fds);
    assert_string_equal(heard, "+-+-");
}

/* Runs the program in a generation of its own, for a job that etcd remembers to have saved. */
static elastic_status run_remembered(program *p, int64_t saved_step)
{
    int fds[2];
    attach_agent(fds);
    el_seat seat = {.node = "a", .worker = 1, .address = {"127.0.0.1", 1}};
    const el_generation generation = {.number = 1,
                                      .token = el_token_create(),
                                      .saved_step = saved_step,
                                      .seats = &seat,
                                      .world = 1};
    const el_agent_message messages[] = {
        {EL_AGENT_GENERATION, .offer = {generation, .worker = seat.worker}},
        /* The answer that a save asks for before it prunes. */
        {EL_AGENT_CONFIRMED, .confirmed = {.question = 1, .current = true}}};
    el_lines outbox = {0};
    for (size_t i = 0; i < EL_COUNT(messages); i++)
        assert_true(el_lines_add_json(&outbox, el_agent_message_to_json(&messages[i])));
    assert_true(el_lines_send(&outbox, fds[0]));
    el_lines_deinit(&outbox);
    elastic_status status = run(p);
    detach_agent(fds);
    return status;
}

static void a_job_that_had_saved_does_not_begin_again(void **state)
{
    program p;
    init(&p, *state);
    assert_trains(&p, 1);
    p.config.epochs = 2;
    p.config.work_dir = "empty";
    assert_int_equal(run_remembered(&p, 7), ELASTIC_INVALID);
    assert_contains(p.err.message, "had saved step 7, but no node has a checkpoint in empty");
    p.config.resume_from = "work";
    assert_int_equal(run_remembered(&p, 7), ELASTIC_INVALID);
    assert_contains(p.err.message, "--fresh");

    p.config.resume_from = NULL;
    p.config.work_dir = "work";
    assert_int_equal(run_remembered(&p, 7), ELASTIC_OK);
    assert_true(p.steps == 1 && p.a == 2);
}

int main(int argc, char **argv)
{
    (void)argv;
    if (argc > 1) return run_as_program();
    const struct CMUnitTest tests[] = {
        folder_test(other_arguments_are_another_job_until_the_change_is_accepted),
        folder_test(a_file_that_the_run_wrote_may_keep_changing),
        folder_test(a_program_without_settings_is_known_by_its_command_line),
        folder_test(an_unnamed_number_of_epochs_may_be_raised),
        folder_test(a_released_checkpoint_resumes_with_its_best_and_the_new_keys),
        folder_test(raising_the_epochs_does_not_stretch_a_released_schedule),
        folder_test(the_best_is_by_one_metric_in_one_direction_and_never_nan),
        folder_test(a_metric_that_is_not_finite_is_nan_for_that_task_alone),
        folder_test(tied_tensors_load_as_one),
        folder_test(a_run_of_a_gpu_goes_on_on_a_cpu_only_if_asked),
        folder_test(checkpoints_keep_the_class_names),
        folder_test(a_state_that_cannot_be_saved_is_refused_before_the_first_step),
        folder_test(a_state_that_becomes_so_in_the_first_step_is_refused_then),
        folder_test(sums_whose_bounds_cannot_be_saved_are_refused),
        folder_test(a_job_that_has_failed_can_only_be_closed),
        folder_test(a_config_of_the_first_release_is_taken_and_no_shorter_one),
        folder_test(the_agent_hears_of_the_outermost_busy_call),
        folder_test(a_job_that_had_saved_does_not_begin_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
