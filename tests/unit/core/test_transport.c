/* Ranks agree on whether their devices can share a communicator. */
#include "ranks.h"
#include "trainer/core/group/transport.h"

enum { WORLD = 4 };

typedef struct {
    el_device devices[WORLD];
    el_transport transports[WORLD];
} meeting;

static el_status agree(test_rank *rank, void *data)
{
    meeting *m = data;
    return el_transport_agree(&m->devices[rank->index], &rank->links, &rank->wait,
                              &m->transports[rank->index], &rank->err);
}

/* Hosts for a `family` of 0, and otherwise like GPUs in different places. */
static meeting convene(uint64_t family)
{
    meeting m = {0};
    for (size_t i = 0; i < WORLD; i++) {
        m.devices[i] = el_host_device;
        m.devices[i].comm_family = family;
        m.devices[i].comm_place = family ? el_random(1, i) : 0;
    }
    return m;
}

static void assert_obstacle(meeting *m, const char *expected)
{
    test_group *group = group_connect(WORLD);
    group_run(group, agree, m);
    group_destroy(group);
    for (size_t i = 0; i < WORLD; i++) {
        assert_int_equal(m->transports[i].obstacle != NULL, expected != NULL);
        if (expected && m->transports[i].obstacle)
            assert_contains(m->transports[i].obstacle, expected);
    }
}

static void like_devices_use_their_own_communicator(void **state)
{
    (void)state;
    meeting hosts = convene(0);
    meeting gpus = convene(22809);
    hosts.transports[1].objection = EL_OBJECTION_LEAVING;
    assert_obstacle(&hosts, NULL);
    assert_obstacle(&gpus, NULL);
}

static void any_one_rank_can_be_the_obstacle(void **state)
{
    (void)state;
    for (size_t odd = 0; odd < WORLD; odd++) {
        meeting m = convene(22809);
        m.transports[odd].objection = EL_OBJECTION_WORN_OUT;
        assert_obstacle(&m, "about to be replaced");
        m = convene(22809);
        m.devices[odd].comm_place = m.devices[(odd + 2) % WORLD].comm_place;
        assert_obstacle(&m, "share a GPU");
        m = convene(22809);
        m.devices[odd].comm_family++;
        assert_obstacle(&m, "different versions");
        m.devices[odd] = el_host_device;
        assert_obstacle(&m, "both CPU and GPU");
    }
}

static void the_largest_bucket_that_any_rank_asks_for_counts(void **state)
{
    (void)state;
    meeting m = convene(0);
    m.transports[1].bucket_bytes = 100;
    m.transports[2].bucket_bytes = 64;
    assert_obstacle(&m, NULL);
    for (size_t i = 0; i < WORLD; i++)
        assert_int_equal(m.transports[i].bucket_bytes, 100);
}

static void one_link_between_machines_counts_for_all(void **state)
{
    (void)state;
    meeting m = convene(0);
    assert_obstacle(&m, NULL);
    assert_false(m.transports[0].spans_machines);
    m = convene(0);
    m.transports[1].spans_machines = true;
    assert_obstacle(&m, NULL);
    for (size_t i = 0; i < WORLD; i++)
        assert_true(m.transports[i].spans_machines);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(like_devices_use_their_own_communicator),
        cmocka_unit_test(any_one_rank_can_be_the_obstacle),
        cmocka_unit_test(one_link_between_machines_counts_for_all),
        cmocka_unit_test(the_largest_bucket_that_any_rank_asks_for_counts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
