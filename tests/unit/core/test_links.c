#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "ranks.h"

static void await(int fd, short events)
{
    struct pollfd wanted = {.fd = fd, .events = events};
    assert_int_equal(poll(&wanted, 1, PATIENCE_MS), 1);
}

static void assert_joined(const test_group *group, size_t from, el_link out, size_t to, el_link in)
{
    uint8_t sent = (uint8_t)(16 * from + out);
    uint8_t received = 0;
    int fd = group->ranks[to].links.connections[in].fd;
    assert_true(el_write_all(group->ranks[from].links.connections[out].fd, &sent, 1));
    await(fd, POLLIN);
    assert_int_equal(recv(fd, &received, 1, 0), 1);
    assert_int_equal(received, sent);
}

static void assert_ring_and_tree(const test_group *group)
{
    size_t world = group->generation.world;
    for (size_t rank = 0; rank < world; rank++) {
        assert_joined(group, rank, EL_LINK_NEXT, (rank + 1) % world, EL_LINK_PREVIOUS);
        if (rank > 0)
            assert_joined(group, rank, EL_LINK_PARENT, (rank - 1) / 2,
                          rank % 2 ? EL_LINK_LEFT_CHILD : EL_LINK_RIGHT_CHILD);
    }
}

static void assert_nothing_open(const test_rank *rank)
{
    for (size_t i = 0; i < EL_LINK_COUNT; i++)
        assert_int_equal(rank->links.connections[i].fd, -1);
}

static int dial(const test_group *group, size_t rank)
{
    int fd = el_connect(&group->generation.seats[rank].address);
    assert_true(fd >= 0);
    await(fd, POLLOUT);
    return fd;
}

static void ranks_form_a_ring_and_a_tree(void **unused)
{
    (void)unused;
    for (size_t world = 2; world <= RANK_LIMIT; world++) {
        test_group *group = group_connect(world);
        assert_ring_and_tree(group);
        group_destroy(group);
    }
}

static void a_lone_rank_opens_nothing(void **unused)
{
    (void)unused;
    test_group *group = group_connect(1);
    assert_nothing_open(&group->ranks[0]);
    group_destroy(group);
}

static void any_rank_may_arrive_after_it_was_called(void **unused)
{
    (void)unused;
    for (size_t late = 0; late < 5; late++) {
        test_group *group = group_create(5);
        group_start(group, 0, late, rank_connect, NULL);
        group_start(group, late + 1, 5, rank_connect, NULL);
        await(group->ranks[late].listener, POLLIN);
        group_start(group, late, late + 1, rank_connect, NULL);
        group_finish(group, 0, 5);
        assert_ring_and_tree(group);
        group_destroy(group);
    }
}

static void a_caller_that_is_hung_up_on_calls_again(void **unused)
{
    (void)unused;
    test_group *group = group_create(2);
    group_start(group, 0, 1, rank_connect, NULL);
    for (int i = 0; i < 3; i++) {
        await(group->ranks[1].listener, POLLIN);
        int fd = el_accept(group->ranks[1].listener);
        assert_true(fd >= 0);
        el_close(&fd);
    }
    group_start(group, 1, 2, rank_connect, NULL);
    group_finish(group, 0, 2);
    assert_ring_and_tree(group);
    group_destroy(group);
}

static void a_caller_from_another_generation_is_not_taken_for_a_peer(void **unused)
{
    (void)unused;
    test_group *group = group_create(2);
    el_generation earlier = group->generation;
    earlier.token++;
    test_rank *laggard = &group->ranks[1];
    laggard->generation = &earlier;
    laggard->timeout_ms = 200;
    group_start(group, 0, 2, rank_connect, NULL);
    assert_int_equal(rank_join(laggard), EL_PEER_LOST);
    assert_contains(laggard->err.message, "waited");

    laggard->generation = &group->generation;
    laggard->timeout_ms = PATIENCE_MS;
    group_start(group, 1, 2, rank_connect, NULL);
    group_finish(group, 0, 2);
    assert_ring_and_tree(group);
    group_destroy(group);
}

static void a_connection_that_sends_garbage_is_dropped(void **unused)
{
    (void)unused;
    const char garbage[] = "GET /metrics HTTP/1.1\r\nHost: localhost\r\nAccept: text/plain\r\n\r\n";
    test_group *group = group_create(2);
    group_start(group, 0, 1, rank_connect, NULL);
    int fd = dial(group, 0);
    assert_true(el_write_all(fd, garbage, sizeof garbage));
    await(fd, POLLIN);
    char answer;
    ssize_t got = recv(fd, &answer, 1, 0);
    assert_true(got == 0 || (got < 0 && errno == ECONNRESET));
    el_close(&fd);

    group_start(group, 1, 2, rank_connect, NULL);
    group_finish(group, 0, 2);
    assert_ring_and_tree(group);
    group_destroy(group);
}

static void a_rank_with_another_secret_gets_no_link(void **unused)
{
    (void)unused;
    test_group *group = group_create(2);
    group->ranks[1].secret.key[31] = 1;
    /* The first to see it hangs up, which leaves the other calling. */
    group->ranks[0].timeout_ms = group->ranks[1].timeout_ms = 3000;
    group_start(group, 0, 2, rank_connect, NULL);
    size_t refusals = 0;
    for (size_t rank = 0; rank < 2; rank++) {
        assert_int_equal(rank_join(&group->ranks[rank]), EL_PEER_LOST);
        refusals += strstr(group->ranks[rank].err.message, "Permission denied") != NULL;
        assert_nothing_open(&group->ranks[rank]);
    }
    assert_true(refusals > 0);
    group_destroy(group);
}

static void silent_and_half_spoken_connections_keep_nobody_out(void **unused)
{
    (void)unused;
    test_group *group = group_create(3);
    int idlers[60];
    for (size_t i = 0; i < EL_COUNT(idlers); i++) {
        idlers[i] = dial(group, 0);
        if (i % 3 == 1) assert_true(el_write_all(idlers[i], "ell", 3));
        if (i % 10 == 9) el_close(&idlers[i]);
    }
    group_run(group, rank_connect, NULL);
    assert_ring_and_tree(group);
    for (size_t i = 0; i < EL_COUNT(idlers); i++)
        el_close(&idlers[i]);
    group_destroy(group);
}

static void the_same_listeners_serve_one_generation_after_another(void **unused)
{
    (void)unused;
    test_group *group = group_create(5);
    for (int round = 0; round < 20; round++) {
        group->generation.token++;
        group_run(group, rank_connect, NULL);
        assert_ring_and_tree(group);
        for (size_t rank = 0; rank < 5; rank++)
            el_links_close(&group->ranks[rank].links);
    }
    group_destroy(group);
}

static void an_abort_ends_the_wait_for_an_absent_rank(void **unused)
{
    (void)unused;
    test_group *group = group_create(2);
    group_start(group, 0, 1, rank_connect, NULL);
    await(group->ranks[1].listener, POLLIN);
    rank_abort(&group->ranks[0]);
    assert_int_equal(group_count_losses(group, 0, 1, "the group changed"), 1);
    assert_nothing_open(&group->ranks[0]);
    group_destroy(group);
}

static void a_dead_peer_is_named_at_once(void **unused)
{
    (void)unused;
    test_group *group = group_create(2);
    /* A port that is ours, and on which nothing listens: the near end of a connection. */
    int fd = dial(group, 1);
    struct sockaddr_in near = {0};
    socklen_t length = sizeof near;
    assert_int_equal(getsockname(fd, (struct sockaddr *)&near, &length), 0);
    group->generation.seats[1].address.port = ntohs(near.sin_port);
    group_start(group, 0, 1, rank_connect, NULL);
    assert_int_equal(group_count_losses(group, 0, 1, "cannot reach rank 1 at 127.0.0.1"), 1);
    el_close(&fd);
    group_destroy(group);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_form_a_ring_and_a_tree),
        cmocka_unit_test(a_lone_rank_opens_nothing),
        cmocka_unit_test(any_rank_may_arrive_after_it_was_called),
        cmocka_unit_test(a_caller_that_is_hung_up_on_calls_again),
        cmocka_unit_test(a_caller_from_another_generation_is_not_taken_for_a_peer),
        cmocka_unit_test(a_connection_that_sends_garbage_is_dropped),
        cmocka_unit_test(a_rank_with_another_secret_gets_no_link),
        cmocka_unit_test(silent_and_half_spoken_connections_keep_nobody_out),
        cmocka_unit_test(the_same_listeners_serve_one_generation_after_another),
        cmocka_unit_test(an_abort_ends_the_wait_for_an_absent_rank),
        cmocka_unit_test(a_dead_peer_is_named_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
