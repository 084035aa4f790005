/* What the collectives compute. */
#include "suite.h"

static void check_every_size(test_crew *crew, collective kind, size_t large, size_t width)
{
    for (size_t w = 0; w < crew->world_count; w++) {
        test_group group = group_open(crew, crew->worlds[w]);
        const size_t sizes[] = {0, 1, 7, large / (kind == BROADCAST ? 1 : group.world), 1001};
        for (size_t i = 0; i < EL_COUNT(sizes); i++)
            group_check(&group, (call){kind, sizes[i], 0, width});
        group_close(&group);
    }
}

void reduce_scatter_gives_each_rank_its_sum_and_leaves_the_input(void **state)
{
    check_every_size(*state, REDUCE_SCATTER, MAX_CHUNK, sizeof(uint32_t));
    check_every_size(*state, REDUCE_SCATTER, MAX_CHUNK, sizeof(uint64_t));
}

void reduce_gives_rank_0_the_sum_and_leaves_the_input(void **state)
{
    check_every_size(*state, REDUCE, MAX_CHUNK, sizeof(uint32_t));
    check_every_size(*state, REDUCE, MAX_CHUNK, sizeof(uint64_t));
}

void all_gather_gives_every_rank_every_chunk(void **state)
{
    check_every_size(*state, ALL_GATHER, LARGE_BYTES, 1);
}

void broadcast_copies_any_size(void **state)
{
    check_every_size(*state, BROADCAST, LARGE_BYTES, 1);
}

void any_rank_can_be_the_root_between_other_calls(void **state)
{
    test_crew *crew = *state;
    for (size_t w = 0; w < crew->world_count; w++) {
        test_group group = group_open(crew, crew->worlds[w]);
        for (size_t root = 0; root < group.world; root++) {
            group_check(&group, (call){BROADCAST, 300001, root, 1});
            group_check(&group,
                        root % 2 ? (call){REDUCE_SCATTER, 33, 0, 4} : (call){ALL_GATHER, 33, 0, 1});
        }
        group_close(&group);
    }
}

void ranks_that_disagree_about_the_call_are_caught(void **state)
{
    /* The second call of each pair fits in the buffers of the first. */
    const call pairs[][2] = {
        {{REDUCE_SCATTER, 100, 0, 8}, {REDUCE_SCATTER, 99, 0, 8}},
        {{REDUCE_SCATTER, 100, 0, 8}, {ALL_GATHER, 800, 0, 1}},
        {{REDUCE_SCATTER, 100, 0, 8}, {REDUCE, 100, 0, 8}},
        {{REDUCE_SCATTER, 100, 0, 8}, {REDUCE_SCATTER, 200, 0, 4}},
        {{ALL_GATHER, 100, 0, 1}, {ALL_GATHER, 0, 0, 1}},
        {{BROADCAST, 100, 0, 1}, {BROADCAST, 100, 1, 1}},
    };
    test_crew *crew = *state;
    if (crew->kind == NCCL) skip(); /* it has no way to tell */
    for (size_t w = 0; w < crew->world_count; w++) {
        for (size_t i = 0; i < EL_COUNT(pairs); i++) {
            test_group group = group_open(crew, crew->worlds[w]);
            group_prepare(&group, pairs[i][0]);
            group_order(&group, 1)->call = pairs[i][1];
            group_start(&group, group.all, job_call);
            assert_true(group_expect_losses(&group, group.all, "out of step") >= 2);
            group_close(&group);
        }
    }
}
