#include "ranks.h"
#include "trainer/comm/tree.h"

static const size_t worlds[] = {1, 2, 3, 5, 8};

enum { VALUE_LIMIT = 5000 }; /* several of the blocks in which values travel */

typedef struct {
    el_tree_op op;
    size_t count;
    const char *what;
    uint64_t values[VALUE_LIMIT];
} ballot;

static el_status reduce(test_rank *rank, void *ballots)
{
    ballot *b = (ballot *)ballots + rank->index;
    rank->wait.what = b->what;
    return el_tree_reduce(&rank->links, b->op, b->values, b->count, &rank->wait, &rank->err);
}

static void fill(ballot *ballots, el_tree_op op, size_t count)
{
    for (size_t rank = 0; rank < RANK_LIMIT; rank++) {
        ballots[rank].op = op;
        ballots[rank].count = count;
        ballots[rank].what = "the votes";
        for (size_t i = 0; i < VALUE_LIMIT; i++)
            ballots[rank].values[i] = el_random(rank, i);
    }
}

static uint64_t expected_value(el_tree_op op, size_t world, size_t index)
{
    uint64_t result = 0;
    for (size_t rank = 0; rank < world; rank++) {
        uint64_t value = el_random(rank, index);
        result = op == EL_TREE_SUM ? result + value : EL_MAX(result, value);
    }
    return result;
}

static void check_reductions(el_tree_op op)
{
    const size_t counts[] = {0, 1, 1023, 1024, 1025, VALUE_LIMIT - 1};
    ballot ballots[RANK_LIMIT];
    for (size_t w = 0; w < EL_COUNT(worlds); w++) {
        test_group *group = group_connect(worlds[w]);
        for (size_t c = 0; c < EL_COUNT(counts); c++) {
            fill(ballots, op, counts[c]);
            group_run(group, reduce, ballots);
            for (size_t rank = 0; rank < worlds[w]; rank++) {
                for (size_t i = 0; i < counts[c]; i++)
                    assert_int_equal(ballots[rank].values[i], expected_value(op, worlds[w], i));
                assert_int_equal(ballots[rank].values[counts[c]], el_random(rank, counts[c]));
            }
        }
        group_destroy(group);
    }
}

static void every_rank_gets_the_sum(void **unused)
{
    (void)unused;
    check_reductions(EL_TREE_SUM);
}

static void every_rank_gets_the_maximum(void **unused)
{
    (void)unused;
    check_reductions(EL_TREE_MAX);
}

typedef struct {
    size_t speaker;
    const char *text;
    char *heard[RANK_LIMIT];
} speech;

static el_status share(test_rank *rank, void *data)
{
    speech *s = data;
    return el_tree_share_text(&rank->links, rank->index == s->speaker ? s->text : NULL,
                              &s->heard[rank->index], &rank->wait, &rank->err);
}

static void any_rank_can_share_a_text(void **unused)
{
    (void)unused;
    char long_text[20001] = "";
    for (size_t i = 0; i + 1 < sizeof long_text; i++)
        long_text[i] = (char)(1 + el_random(0, i) % 255);
    const char *texts[] = {"", "seven b", "eight by", long_text};
    for (size_t w = 0; w < EL_COUNT(worlds); w++) {
        test_group *group = group_connect(worlds[w]);
        for (size_t i = 0; i < worlds[w] * EL_COUNT(texts); i++) {
            speech s = {.speaker = i / EL_COUNT(texts), .text = texts[i % EL_COUNT(texts)]};
            group_run(group, share, &s);
            for (size_t rank = 0; rank < worlds[w]; rank++) {
                assert_string_equal(s.heard[rank], s.text);
                free(s.heard[rank]);
            }
        }
        group_destroy(group);
    }
}

static void nobody_gets_a_result_if_any_rank_dies_without_voting(void **unused)
{
    (void)unused;
    ballot ballots[RANK_LIMIT];
    for (size_t dead = 0; dead < RANK_LIMIT; dead++) {
        test_group *group = group_connect(RANK_LIMIT);
        fill(ballots, EL_TREE_SUM, 3);
        group_start(group, 0, dead, reduce, ballots);
        group_start(group, dead + 1, RANK_LIMIT, reduce, ballots);
        el_links_close(&group->ranks[dead].links);
        for (size_t rank = 0; rank < RANK_LIMIT; rank++) {
            if (rank == dead) continue;
            assert_int_equal(rank_join(&group->ranks[rank]), EL_PEER_LOST);
            assert_contains(group->ranks[rank].err.message, "lost its connection to rank");
        }
        group_destroy(group);
    }
}

static void an_abort_wakes_a_blocked_rank_and_spreads(void **unused)
{
    (void)unused;
    ballot ballots[RANK_LIMIT];
    test_group *group = group_connect(8);
    fill(ballots, EL_TREE_MAX, 3);
    group_start(group, 0, 7, reduce, ballots);
    rank_abort(&group->ranks[3]); /* the parent of the absent rank */
    assert_int_equal(group_count_losses(group, 0, 7, "the group changed"), 7);
    group_destroy(group);
}

static void ranks_that_disagree_about_the_call_all_fail(void **unused)
{
    (void)unused;
    ballot ballots[RANK_LIMIT];
    for (size_t odd = 0; odd < 5; odd++) {
        for (int mistake = 0; mistake < 4; mistake++) {
            test_group *group = group_connect(5);
            fill(ballots, EL_TREE_SUM, 3);
            if (mistake == 0) ballots[odd].op = EL_TREE_MAX;
            if (mistake == 1) ballots[odd].count++;
            if (mistake == 2) group->ranks[odd].links.tree_calls++;
            if (mistake == 3) ballots[odd].what = "something else of the same length";
            group_start(group, 0, 5, reduce, ballots);
            assert_int_equal(group_count_losses(group, 0, 5, "out of step"), 5);
            group_destroy(group);
        }
    }
}

static void what_has_arrived_is_still_read_after_an_abort(void **unused)
{
    (void)unused;
    el_error err;
    test_group *group = group_connect(2);
    test_rank *child = &group->ranks[1];
    assert_true(el_write_all(group->ranks[0].links.connections[EL_LINK_LEFT_CHILD].fd, "!", 1));
    struct pollfd fds[2] = {{.fd = child->links.connections[EL_LINK_PARENT].fd, .events = POLLIN}};
    assert_int_equal(poll(fds, 1, PATIENCE_MS), 1);
    rank_abort(child);
    assert_ok(el_wait_poll(&child->wait, fds, 1, PATIENCE_MS, &err));
    assert_int_equal(el_wait_poll(&child->wait, fds, 0, PATIENCE_MS, &err), EL_PEER_LOST);
    group_destroy(group);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rank_gets_the_sum),
        cmocka_unit_test(every_rank_gets_the_maximum),
        cmocka_unit_test(any_rank_can_share_a_text),
        cmocka_unit_test(nobody_gets_a_result_if_any_rank_dies_without_voting),
        cmocka_unit_test(an_abort_wakes_a_blocked_rank_and_spreads),
        cmocka_unit_test(ranks_that_disagree_about_the_call_all_fail),
        cmocka_unit_test(what_has_arrived_is_still_read_after_an_abort),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
