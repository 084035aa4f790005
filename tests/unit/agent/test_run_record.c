/* What a real etcd remembers of a job's checkpoints. */
#include "agent/run_record.h"
#include "common/base/clock.h"
#include "rendezvous/orders.h"
#include "server.h"

/* Returns the record once no write is under way. */
static el_run_record settled(server *s, el_rendezvous *rendezvous)
{
    el_error err;
    for (uint64_t deadline_ms = el_now_ms() + PATIENCE_MS;;) {
        assert_ok(el_rendezvous_exchange(rendezvous, el_now_ms(), &err));
        if (el_rendezvous_view(rendezvous) && el_rendezvous_can_write(rendezvous, el_now_ms()))
            return el_run_record_of(el_rendezvous_view(rendezvous));
        assert_true(el_now_ms() < deadline_ms);
        assert_ok(el_etcd_wait(s->client, NULL, 0, 50, &err));
    }
}

static void a_job_that_ends_while_its_save_is_being_recorded_is_still_forgotten(void **state)
{
    server *s = *state;
    el_error err;
    el_rendezvous *rendezvous;
    assert_ok(el_rendezvous_create(s->client, "job", (el_range){1, 1}, 600, &rendezvous, &err));
    static const el_agent_options with_private_etcd;
    el_run_recorder recorder = {.options = &with_private_etcd};
    el_run_facts facts = {.leads = true};
    (void)settled(s, rendezvous);
    assert_ok(el_run_recorder_service(&recorder, &facts, rendezvous, el_now_ms(), &err));
    facts.folder_run = settled(s, rendezvous).id;

    facts.durable_step = 50;
    assert_ok(el_run_recorder_service(&recorder, &facts, rendezvous, el_now_ms(), &err));
    facts.finished = true;
    assert_ok(el_run_recorder_service(&recorder, &facts, rendezvous, el_now_ms(), &err));
    assert_int_equal(settled(s, rendezvous).saved_step, 50);

    assert_ok(el_run_recorder_service(&recorder, &facts, rendezvous, el_now_ms(), &err));
    assert_int_equal(settled(s, rendezvous).saved_step, 0);
    el_rendezvous_destroy(rendezvous);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        etcd_test(a_job_that_ends_while_its_save_is_being_recorded_is_still_forgotten),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
