#include "ranks.h"

#include <sys/eventfd.h>

test_group *group_create(size_t world)
{
    el_error err;
    EL_ASSERT(world > 0 && world <= RANK_LIMIT);
    test_group *group = calloc(1, sizeof *group);
    el_seat *seats = calloc(world, sizeof *seats);
    EL_ASSERT(group && seats);
    group->generation = (el_generation){.number = 1, .token = 1, .seats = seats, .world = world};
    for (size_t i = 0; i < world; i++) {
        test_rank *rank = &group->ranks[i];
        *rank = (test_rank){.index = i,
                            .generation = &group->generation,
                            .abort_fd = eventfd(0, EFD_CLOEXEC),
                            .timeout_ms = PATIENCE_MS,
                            .links = el_links_init(i, world)};
        assert_true(rank->abort_fd >= 0);
        assert_ok(el_listen("127.0.0.1", &rank->listener, &seats[i].address, &err));
    }
    return group;
}

test_group *group_connect(size_t world)
{
    test_group *group = group_create(world);
    group_run(group, rank_connect, NULL);
    return group;
}

void group_destroy(test_group *group)
{
    for (size_t i = 0; i < group->generation.world; i++) {
        el_links_close(&group->ranks[i].links);
        el_close(&group->ranks[i].listener);
        el_close(&group->ranks[i].abort_fd);
    }
    el_generation_deinit(&group->generation);
    free(group);
}

static void *run_job(void *argument)
{
    test_rank *rank = argument;
    rank->wait = el_wait_begin("the test's peers", rank->abort_fd, rank->timeout_ms);
    rank->status = rank->job(rank, rank->data);
    if (rank->status != EL_OK) el_links_close(&rank->links);
    return NULL;
}

void group_start(test_group *group, size_t begin, size_t end, rank_job *job, void *data)
{
    for (test_rank *rank = group->ranks + begin; rank < group->ranks + end; rank++) {
        rank->job = job;
        rank->data = data;
        assert_int_equal(pthread_create(&rank->thread, NULL, run_job, rank), 0);
    }
}

static void join_all(test_group *group, size_t begin, size_t end)
{
    for (size_t i = begin; i < end; i++)
        (void)rank_join(&group->ranks[i]);
}

void group_finish(test_group *group, size_t begin, size_t end)
{
    join_all(group, begin, end);
    for (size_t i = begin; i < end; i++)
        if (group->ranks[i].status != EL_OK) fail_msg("%s", group->ranks[i].err.message);
}

void group_run(test_group *group, rank_job *job, void *data)
{
    group_start(group, 0, group->generation.world, job, data);
    group_finish(group, 0, group->generation.world);
}

size_t group_count_losses(test_group *group, size_t begin, size_t end, const char *cause)
{
    join_all(group, begin, end);
    size_t losses = 0;
    bool explained = false;
    for (const test_rank *rank = group->ranks + begin; rank < group->ranks + end; rank++) {
        if (rank->status == EL_OK) continue;
        if (rank->status != EL_PEER_LOST || strstr(rank->err.message, "waited"))
            fail_msg("rank %zu: %s", rank->index, rank->err.message);
        explained |= strstr(rank->err.message, cause) != NULL;
        losses++;
    }
    if (!explained) fail_msg("no rank said \"%s\"", cause);
    return losses;
}

el_status rank_connect(test_rank *rank, void *data)
{
    (void)data;
    return el_links_connect(&rank->links, rank->generation, rank->index, rank->listener,
                            &rank->secret, &rank->wait, &rank->err);
}

el_status rank_join(test_rank *rank)
{
    assert_int_equal(pthread_join(rank->thread, NULL), 0);
    return rank->status;
}

void rank_abort(test_rank *rank)
{
    assert_int_equal(eventfd_write(rank->abort_fd, 1), 0);
}
