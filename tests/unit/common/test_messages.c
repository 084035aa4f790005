#include "support.h"

#include "common/base/channel.h"
#include "common/base/json.h"
#include "common/protocol/messages.h"

/* What the last decoded message borrows from. */
static json_t *received;

static const json_t *deliver(json_t *object)
{
    el_lines wire = {0};
    assert_true(el_lines_add_json(&wire, object));
    json_decref(received);
    received = el_lines_take(&wire);
    el_lines_deinit(&wire);
    return received;
}

static el_worker_message to_agent(el_worker_message sent)
{
    el_worker_message got;
    assert_true(el_worker_message_from_json(deliver(el_worker_message_to_json(&sent)), &got));
    assert_int_equal(got.type, sent.type);
    return got;
}

static el_agent_message to_worker(el_agent_message sent)
{
    el_agent_message got;
    assert_true(el_agent_message_from_json(deliver(el_agent_message_to_json(&sent)), &got));
    assert_int_equal(got.type, sent.type);
    return got;
}

#define TO_AGENT(...) to_agent((el_worker_message){__VA_ARGS__})
#define TO_WORKER(...) to_worker((el_agent_message){__VA_ARGS__})

static void a_workers_news_arrives_whole(void **unused)
{
    (void)unused;
    json_t *object = json_pack("{s:f}", "lr", 0.5);
    el_ready_message ready =
        TO_AGENT(EL_WORKER_READY, .ready = {EL_PROTOCOL_VERSION, 65535, 8, object, "new", "avx2"})
            .ready;
    assert_true(ready.protocol == EL_PROTOCOL_VERSION && ready.port == 65535);
    assert_true(ready.micro_batches == 8 && json_equal(ready.settings, object));
    assert_string_equal(ready.start, "new");
    assert_string_equal(ready.numerics, "avx2");
    assert_true(json_equal(TO_AGENT(EL_WORKER_EVENT, .event = object).event, object));
    json_decref(object);

    json_t *list = json_pack("[f, n]", 2.5);
    el_speeds_message speeds = TO_AGENT(EL_WORKER_SPEEDS, .speeds = {INT64_MAX, list}).speeds;
    assert_true(speeds.generation == INT64_MAX && json_equal(speeds.samples_per_second, list));
    json_decref(list);

    (void)TO_AGENT(.type = EL_WORKER_ACTIVE);
    (void)TO_AGENT(.type = EL_WORKER_DISPUTED);
    assert_true(TO_AGENT(EL_WORKER_BUSY, .busy = true).busy);
    assert_false(TO_AGENT(EL_WORKER_BUSY, .busy = false).busy);
    assert_int_equal(TO_AGENT(EL_WORKER_SAVE_FAILED, .failed_save_step = 9).failed_save_step, 9);
    el_holding_message holding = TO_AGENT(EL_WORKER_HOLDING, .holding = {7, 3}).holding;
    assert_true(holding.step == 7 && holding.generation == 3);
    el_confirm_message confirm = TO_AGENT(EL_WORKER_CONFIRM, .confirm = {71, 2}).confirm;
    assert_true(confirm.generation == 71 && confirm.question == 2);
    el_broken_message broken =
        TO_AGENT(EL_WORKER_BROKEN, .broken = {.generation = 71, .why = "rank 1\nis lost"}).broken;
    assert_int_equal(broken.generation, 71);
    assert_string_equal(broken.why, "rank 1\nis lost");
    broken = TO_AGENT(EL_WORKER_BROKEN, .broken = {71, "", 12, true}).broken;
    assert_true(broken.suspect == 12 && broken.out_of_step);
    el_waiting_message wait = TO_AGENT(EL_WORKER_WAITING, .waiting = {71, "sums", 12, 500}).waiting;
    assert_true(wait.generation == 71 && wait.suspect == 12 && wait.silent_ms == 500);
    assert_string_equal(wait.what, "sums");
    assert_int_equal(TO_AGENT(EL_WORKER_SAVED, .saved_step = 9).saved_step, 9);
}

static void a_workers_last_words_arrive_whole(void **unused)
{
    (void)unused;
    for (int round = 0; round < 2; round++) {
        bool on = round == 1;
        el_left_message left = TO_AGENT(EL_WORKER_LEFT, .left = {5, on, !on, on, !on}).left;
        assert_int_equal(left.out_of_time, !on);
        assert_int_equal(left.failed, on);
        assert_true(left.step == 5 && left.last == on && left.stopped != on);
        el_finished_message end =
            TO_AGENT(EL_WORKER_FINISHED, .finished = {6, "ab", on, !on}).finished;
        assert_true(end.step == 6 && end.already == on && end.part != on);
        assert_string_equal(end.digest, "ab");
        el_error_message error = TO_AGENT(EL_WORKER_ERROR, .error = {"no /d\xff", 2, on}).error;
        assert_true(error.exit_code == 2 && error.final == on);
        assert_string_equal(error.text, "no /d?");
    }
}

static void an_agents_messages_arrive_whole(void **unused)
{
    (void)unused;
    el_seat seats[] = {{"a", 11, {.host = "127.0.0.1", .port = 1}},
                       {"b", 12, {.host = "::1", .port = 2}}};
    el_offer_message sent = {.generation = {.number = 4, .token = 71, .seats = seats, .world = 2},
                             .worker = 12,
                             .fatal_steps = {{299, 7}},
                             .secret = {{1, 2, [EL_KEY_BYTES - 1] = 255}}};
    el_offer_message got = TO_WORKER(EL_AGENT_GENERATION, .offer = sent).offer;
    assert_true(got.generation.number == 4 && got.generation.token == 71);
    assert_int_equal(el_generation_rank(&got.generation, got.worker), 1);
    assert_memory_equal(&got.fatal_steps, &sent.fatal_steps, sizeof sent.fatal_steps);
    assert_true(el_secret_equal(&got.secret, &sent.secret));
    el_generation_deinit(&got.generation);

    el_leave_message leave = TO_WORKER(EL_AGENT_LEAVE, .leave = {true, 12500}).leave;
    assert_true(leave.all && leave.step_ms == 12500);
    assert_false(TO_WORKER(EL_AGENT_LEAVE, .leave.all = false).leave.all);
    assert_int_equal(TO_WORKER(EL_AGENT_SAVE, .save_step = 40).save_step, 40);
    assert_int_equal(TO_WORKER(EL_AGENT_ABORT, .aborted = 71).aborted, 71);
    el_confirmed_message answer = TO_WORKER(EL_AGENT_CONFIRMED, .confirmed = {3, true}).confirmed;
    assert_true(answer.question == 3 && answer.current);
}

static void malformed_messages_are_refused(void **unused)
{
    (void)unused;
    json_t *cases = json_pack(
        "[{}, {s:s}, {s:s, s:i}, {s:s, s:{}}, {s:s, s:i}, {s:s, s:i}, {s:s, s:s},"
        " {s:s, s:i, s:i, s:{}}, {s:s, s:i, s:i}]",
        "type", "unknown", "type", "event", "event", 1, "type", "speeds", "speeds", "type", "error",
        "exit_code", 258, "type", "save", "step", -1, "type", "generation", "secret", "00", "type",
        "ready", "protocol", EL_PROTOCOL_VERSION, "port", 65537, "settings", "type", "ready",
        "protocol", EL_PROTOCOL_VERSION, "port", 1);
    assert_int_equal(json_array_size(cases), 9);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        assert_false(
            el_worker_message_from_json(json_array_get(cases, i), &(el_worker_message){0}));
        assert_false(el_agent_message_from_json(json_array_get(cases, i), &(el_agent_message){0}));
    }
    json_decref(cases);
}

static void a_worker_of_another_release_is_heard(void **unused)
{
    (void)unused;
    el_worker_message got;
    assert_true(el_worker_message_from_json(
        deliver(json_pack("{s:s, s:i}", "type", "ready", "protocol", 99)), &got));
    assert_true(got.type == EL_WORKER_READY && got.ready.protocol == 99);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_workers_news_arrives_whole),
        cmocka_unit_test(a_workers_last_words_arrive_whole),
        cmocka_unit_test(an_agents_messages_arrive_whole),
        cmocka_unit_test(malformed_messages_are_refused),
        cmocka_unit_test(a_worker_of_another_release_is_heard),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    json_decref(received);
    return failures;
}
