/* Whole jobs whose workers are threads on real sockets, and in which one rank does not do as the
 * others. The main thread stands in for their agents, and forms one generation. */
#include "support.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "trainer/core/job.h"

enum { WORLD = 3, STEPS_PER_EPOCH = 4, EPOCHS = 3, ODD_RANK = 1, PATIENCE_MS = 60000 };

typedef struct worker worker;

typedef struct {
    uint64_t test_samples;
    uint64_t save_every_steps;
    /* Called after each commit. */
    void (*deviate)(worker *w);
    uint64_t at_step;
    elastic_task_kind after;
    bool on_all;
    bool keeps_all;       /* the best weights and the history */
    bool odd_rank_leaves; /* from the step at which it deviates */
} script;

struct worker {
    const script *script;
    size_t rank;
    int fds[2]; /* the agent's end, and the worker's */
    el_lines inbox;
    elastic_job *job;
    pthread_t thread;
    float weight;
    elastic_tensor tensor;

    elastic_status status;
    elastic_error err;
    elastic_task last;
    unsigned offered; /* steps, committed or not */
    unsigned evaluations;
    unsigned corruptions; /* of the odd rank, as this one reports them */
    bool finished;
};

static elastic_status describe(void *user, elastic_state *out, elastic_error *err)
{
    (void)err;
    worker *w = user;
    w->tensor = (elastic_tensor){.name = "weight", .dtype = "F32", .data = &w->weight};
    *out = (elastic_state){.tensors = &w->tensor, .tensor_count = 1};
    return ELASTIC_OK;
}

static elastic_status adopt(void *user, const elastic_state *state, bool only, elastic_error *err)
{
    (void)only, (void)err;
    memcpy(&((worker *)user)->weight, state->tensors->data, sizeof(float));
    return ELASTIC_OK;
}

/* Each step adds 1 to the weight. */
static void *train(void *argument)
{
    worker *w = argument;
    const script *s = w->script;
    while (!w->status && !(w->status = elastic_next(w->job, &w->last, &w->err)) &&
           w->last.kind >= ELASTIC_TRAIN) {
        bool training = w->last.kind == ELASTIC_TRAIN;
        w->offered += training;
        if (s->odd_rank_leaves && w->rank == ODD_RANK && w->last.step == s->at_step)
            elastic_leave(w->job);
        for (elastic_micro micro; elastic_take(w->job, &micro);)
            elastic_add(w->job, &micro, 0, &(float){1});
        bool committed;
        w->status = elastic_commit(w->job, &committed, &w->err);
        if (!committed) continue;
        w->weight += training ? *elastic_result(w->job, 0) : 0;
        w->evaluations += !training;
        if (!training)
            w->status = elastic_report(w->job, &(elastic_metric){"score", 1}, 1, &w->err);
        if ((s->on_all || w->rank == ODD_RANK) && w->last.step == s->at_step &&
            w->last.kind == s->after && s->deviate)
            s->deviate(w);
    }
    return NULL;
}

static void start(worker *w, const script *s, size_t rank)
{
    static const elastic_sum sum = {"weight", 1, ELASTIC_MEAN};
    *w = (worker){.script = s, .rank = rank};
    char number[16];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, w->fds), 0);
    el_format(number, sizeof number, "%d", w->fds[1]);
    assert_int_equal(setenv(EL_AGENT_FD_VARIABLE, number, 1), 0);
    assert_int_equal(setenv(EL_AGENT_HOST_VARIABLE, "127.0.0.1", 1), 0);
    const elastic_config config = {.size = sizeof config,
                                   .work_dir = "work",
                                   .callbacks = {describe, adopt, w},
                                   .settings = "{}",
                                   .epochs = EPOCHS,
                                   .train_samples = (uint64_t)STEPS_PER_EPOCH * WORLD,
                                   .test_samples = s->test_samples,
                                   .global_batch = WORLD,
                                   .micro_batch = 1,
                                   .train_sums = &sum,
                                   .train_sum_count = 1,
                                   .test_sums = &sum,
                                   .test_sum_count = 1,
                                   .save_every_steps = s->save_every_steps,
                                   .keep_best = s->keeps_all,
                                   .keep_history = s->keeps_all};
    assert_int_equal(elastic_open(&config, &w->job, &w->err), ELASTIC_OK);
    assert_int_equal(pthread_create(&w->thread, NULL, train, w), 0);
}

static void tell(worker *w, const el_agent_message *message)
{
    el_lines outbox = {0};
    assert_true(el_lines_add_json(&outbox, el_agent_message_to_json(message)) &&
                el_lines_send(&outbox, w->fds[0]));
    el_lines_deinit(&outbox);
}

static void form_generation(worker *workers)
{
    el_seat seats[WORLD];
    for (size_t i = 0; i < WORLD; i++)
        seats[i] = (el_seat){
            .node = "a", .worker = (el_token)i + 1, .address = workers[i].job->group.address};
    const el_generation generation = {
        .number = 1, .token = el_token_create(), .seats = seats, .world = WORLD};
    for (size_t i = 0; i < WORLD; i++)
        tell(&workers[i], &(el_agent_message){EL_AGENT_GENERATION,
                                              .offer = {generation, .worker = seats[i].worker}});
}

static void hear(worker *w, const json_t *object)
{
    el_worker_message message;
    assert_true(el_worker_message_from_json(object, &message));
    w->finished |= message.type == EL_WORKER_FINISHED;
    if (message.type == EL_WORKER_CONFIRM)
        tell(w, &(el_agent_message){EL_AGENT_CONFIRMED,
                                    .confirmed = {message.confirm.question, true}});
    if (message.type == EL_WORKER_EVENT)
        w->corruptions += el_same(el_json_text(message.event, "event"), "corruption") &&
                          el_json_integer(message.event, "rank") == ODD_RANK;
}

static void serve_until_finished(worker *workers)
{
    uint64_t deadline_ms = el_now_ms() + PATIENCE_MS;
    for (size_t finished = 0; finished < WORLD;) {
        struct pollfd fds[WORLD];
        for (size_t i = 0; i < WORLD; i++)
            fds[i] = (struct pollfd){.fd = workers[i].fds[0], .events = POLLIN};
        /* The threads of a job that is stuck cannot be joined, so no other test could follow. */
        EL_ASSERT(el_now_ms() < deadline_ms && poll(fds, WORLD, PATIENCE_MS) > 0);
        finished = 0;
        for (worker *w = workers; w < workers + WORLD; w++) {
            if (fds[w->rank].revents) assert_true(el_lines_read(&w->inbox, w->fds[0]));
            for (json_t *object; (object = el_lines_take(&w->inbox)); json_decref(object))
                hear(w, object);
            finished += w->finished;
        }
    }
}

/* Every rank must finish with the weight of so many steps. */
static void play(worker *workers, const script *s, uint64_t steps)
{
    for (size_t i = 0; i < WORLD; i++)
        start(&workers[i], s, i);
    form_generation(workers);
    serve_until_finished(workers);
    for (worker *w = workers; w < workers + WORLD; w++) {
        assert_int_equal(pthread_join(w->thread, NULL), 0);
        elastic_close(w->job);
        el_lines_deinit(&w->inbox);
        el_close(&w->fds[0]);
        el_close(&w->fds[1]);
        assert_int_equal(w->status, ELASTIC_OK);
        assert_int_equal(w->last.kind, ELASTIC_FINISHED);
        assert_int_equal(w->last.step, steps);
        assert_true(w->weight == (float)steps);
    }
}

static void enter_new_folder(const char *parent)
{
    char name[] = "XXXXXX";
    assert_true(chdir(parent) == 0 && mkdtemp(name) && chdir(name) == 0);
}

static void finish(worker *w)
{
    elastic_finish(w->job);
}

static void finish_ends_the_job_there_whichever_ranks_call_it(void **state)
{
    static const script scripts[] = {
        {.at_step = 2, .after = ELASTIC_TRAIN},
        {.at_step = 2, .after = ELASTIC_TRAIN, .odd_rank_leaves = true},
        {.at_step = 2, .after = ELASTIC_TRAIN, .save_every_steps = 2},
        {.at_step = 2, .after = ELASTIC_TRAIN, .test_samples = 5},
        {.at_step = STEPS_PER_EPOCH, .after = ELASTIC_TRAIN, .test_samples = 5},
        {.at_step = STEPS_PER_EPOCH, .after = ELASTIC_EVALUATE, .test_samples = 5},
        {.at_step = STEPS_PER_EPOCH,
         .after = ELASTIC_EVALUATE,
         .test_samples = 5,
         .save_every_steps = STEPS_PER_EPOCH},
    };
    for (size_t i = 0; i < 2 * EL_COUNT(scripts); i++) {
        script s = scripts[i / 2];
        s.deviate = finish;
        s.on_all = i % 2;
        worker workers[WORLD];
        enter_new_folder(*state);
        play(workers, &s, s.at_step);
        assert_int_equal(workers[ODD_RANK].offered, s.at_step);
        assert_int_equal(workers[0].evaluations, s.test_samples > 0);
        /* The checkpoint says that the job is over. */
        play(workers, &s, s.at_step);
        assert_int_equal(workers[0].offered, 0);
    }
}

static void spoil_grid(worker *w)
{
    el_sum *sum = w->job->task.train_sums.items;
    sum->trial.envelope += 4;
    sum->grid = sum->trial;
}

static void spoil_trial_grid(worker *w)
{
    w->job->task.train_sums.items->trial.envelope += 4;
}

static void spoil_position(worker *w)
{
    w->job->state.run.progress.position++;
}

static void spoil_history(worker *w)
{
    w->job->state.run.history.count--;
}

static void score_higher(worker *w)
{
    w->status = elastic_report(w->job, &(elastic_metric){"score", 2}, 1, &w->err);
}

/* Otherwise it would wait for a save, while the others wait for its sums. */
static void a_rank_that_alone_finds_its_weights_the_best_is_outvoted(void **state)
{
    const script s = {.test_samples = 5,
                      .keeps_all = true,
                      .deviate = score_higher,
                      .at_step = (uint64_t)2 * STEPS_PER_EPOCH,
                      .after = ELASTIC_EVALUATE};
    worker workers[WORLD];
    enter_new_folder(*state);
    play(workers, &s, (uint64_t)EPOCHS * STEPS_PER_EPOCH);
    assert_int_equal(workers[0].corruptions, 1);
}

static void a_rank_whose_own_bookkeeping_changed_is_repaired(void **state)
{
    static const struct {
        void (*deviate)(worker *w);
        unsigned corruptions;
    } cases[] = {{spoil_grid, 1}, {spoil_position, 1}, {spoil_history, 1}, {spoil_trial_grid, 0}};
    for (size_t i = 0; i < EL_COUNT(cases); i++) {
        const script s = {.deviate = cases[i].deviate,
                          .at_step = 1,
                          .after = ELASTIC_TRAIN,
                          .test_samples = 5,
                          .keeps_all = true};
        worker workers[WORLD];
        enter_new_folder(*state);
        play(workers, &s, (uint64_t)EPOCHS * STEPS_PER_EPOCH);
        assert_int_equal(workers[0].corruptions, cases[i].corruptions);
    }
}

static void a_save_forgets_only_the_request_that_it_meets(void **state)
{
    (void)state;
    el_agent_line line = {.save_step = 7};
    el_agent_line_settle_save(&line, 6);
    assert_int_equal(line.save_step, 7);
    el_agent_line_settle_save(&line, 7);
    assert_int_equal(line.save_step, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(finish_ends_the_job_there_whichever_ranks_call_it),
        folder_test(a_rank_whose_own_bookkeeping_changed_is_repaired),
        folder_test(a_rank_that_alone_finds_its_weights_the_best_is_outvoted),
        cmocka_unit_test(a_save_forgets_only_the_request_that_it_meets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
