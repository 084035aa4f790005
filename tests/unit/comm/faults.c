/* Ranks that give up, fall silent, die or freeze. With NCCL a rank may finish a collective that
 * another never joined, even with garbage; what counts is that none gets through the vote. */
#include "suite.h"

/* The victim is always this process, whichever rank it has. So the survivors live to the end, when
 * the sanitizers look at them; and where devices are mixed, every group here has both kinds. */
enum { VICTIM = 3 };

static const call large_sum = {REDUCE_SCATTER, MAX_CHUNK, 0, 8};

/* Starts a call on all ranks but the last, without which no rank of a ring can finish, or in a
 * reduce at least not rank 0. */
static rank_set block_ranks(test_group *group, collective kind)
{
    size_t last = group->world - 1;
    group_prepare(group,
                  (call){kind, 1000, last, kind == REDUCE_SCATTER || kind == REDUCE ? 4 : 1});
    group_block(group, group->all & ~ONLY(last), job_call);
    return group->all & ~ONLY(last);
}

static void expect_blocked_to_fail(test_group *group, rank_set blocked, const char *cause)
{
    size_t unfinished = group_expect_losses(group, blocked, cause);
    if (group->crew->kind == NCCL) return;
    assert_false(group_report(group, 0)->finished);
    if (group_order(group, 0)->call.kind != REDUCE) assert_int_equal(unfinished, group->world - 1);
}

void an_abort_wakes_a_blocked_rank_and_spreads(void **state)
{
    test_crew *crew = *state;
    for (size_t w = 0; w < crew->world_count; w++) {
        for (collective kind = REDUCE_SCATTER; kind <= BROADCAST; kind++) {
            test_group group = group_open(crew, crew->worlds[w]);
            rank_set blocked = block_ranks(&group, kind);
            group_abort(&group, ONLY(0));
            expect_blocked_to_fail(&group, blocked, "the group changed");
            group_close(&group);
        }
    }
}

void a_rank_that_hangs_up_fails_all_the_others(void **state)
{
    test_crew *crew = *state;
    for (size_t w = 0; w < crew->world_count; w++) {
        test_group group = group_open(crew, crew->worlds[w]);
        rank_set blocked = block_ranks(&group, REDUCE_SCATTER);
        group_run(&group, group.all & ~blocked, job_hang_up);
        expect_blocked_to_fail(&group, blocked, "lost its connection");
        group_close(&group);
    }
}

void a_wait_for_a_silent_rank_ends_at_its_deadline(void **state)
{
    test_group group = group_open(*state, 2);
    group_prepare(&group, (call){ALL_GATHER, 1000, 0, 1});
    group_order(&group, 0)->timeout_ms = 20;
    group_start(&group, ONLY(0), job_call);
    assert_true(member_await(group.members[0]));
    const rank_report *report = group_report(&group, 0);
    assert_int_equal(report->status, EL_PEER_LOST);
    assert_contains(report->err.message, "s for the test's peers");
    assert_false(report->finished);
    group_close(&group);
}

typedef struct {
    test_group group;
    size_t victim; /* its rank */
    rank_set others;
} scene;

/* Connects the links and prepares a large sum. */
static scene set_scene(test_crew *crew, size_t world, size_t victim)
{
    size_t numbers[RANK_LIMIT];
    for (size_t rank = 0, next = 0; rank < world; rank++)
        numbers[rank] = rank == victim ? VICTIM : next++;
    scene s = {.group = group_connect(crew, world, numbers), .victim = victim};
    s.others = s.group.all & ~ONLY(victim);
    group_prepare(&s.group, large_sum);
    return s;
}

static void check_new_group(test_crew *crew, size_t world, const size_t *numbers)
{
    test_group group = group_connect(crew, world, numbers);
    group_run(&group, group.all, job_build);
    group_check(&group, (call){REDUCE_SCATTER, 50001, 0, 8});
    group_close(&group);
}

/* NCCL may notice a death before the links do, and has its own words for it. */
static void expect_recovery_from_kill(scene *s)
{
    test_crew *crew = s->group.crew;
    member_await_signal(s->group.members[s->victim], SIGKILL);
    group_expect_losses(&s->group, s->others, crew->kind == NCCL ? "" : "lost its connection");
    group_run(&s->group, s->others, job_check_memory);
    group_close(&s->group);
    /* A lone survivor is joined by a new process. */
    check_new_group(crew, 2, (const size_t[]){0, s->group.world == 2 ? VICTIM : 1});
}

static void play_every_scene(test_crew *crew, void (*play)(test_crew *, size_t, size_t))
{
    for (size_t world = 2; world <= 3; world++) {
        play(crew, world, 0);
        play(crew, world, world - 1);
    }
}

static void kill_before_building(test_crew *crew, size_t world, size_t victim)
{
    scene s = set_scene(crew, world, victim);
    group_block(&s.group, s.others, job_build);
    assert_int_equal(kill(s.group.members[victim]->pid, SIGKILL), 0);
    expect_recovery_from_kill(&s);
}

void survivors_recover_from_a_kill_while_they_build(void **state)
{
    play_every_scene(*state, kill_before_building);
}

/* Whether the victim died in the job. If it was too quick for that, all must have succeeded. */
static bool strike(scene *s, rank_job *job)
{
    group_order(&s->group, s->victim)->signal = SIGKILL;
    group_start(&s->group, s->group.all, job);
    if (!member_await(s->group.members[s->victim])) return true;
    group_finish(&s->group, s->group.all);
    return false;
}

/* Aims at the middle of a build like the last, and ever earlier until the kill falls inside. */
static void kill_while_building(test_crew *crew, size_t world, size_t victim)
{
    scene s = set_scene(crew, world, victim);
    group_run(&s.group, s.group.all, job_build);
    double seconds = group_report(&s.group, victim)->build_seconds;
    do {
        seconds = EL_MIN(seconds, group_report(&s.group, victim)->build_seconds) / 2;
        group_close(&s.group);
        s = set_scene(crew, world, victim);
        group_order(&s.group, victim)->signal_after_seconds = seconds;
    } while (!strike(&s, job_build));
    expect_recovery_from_kill(&s);
}

void survivors_recover_from_a_kill_while_all_build(void **state)
{
    play_every_scene(*state, kill_while_building);
}

/* Aims in the same way, by the number of polls. */
static void kill_in_call(scene s)
{
    size_t victim = s.victim;
    group_run(&s.group, s.group.all, job_build);
    group_run(&s.group, s.group.all, job_call);
    do {
        group_order(&s.group, victim)->signal_after_polls =
            group_report(&s.group, victim)->polls / 2;
    } while (!strike(&s, job_call));
    expect_recovery_from_kill(&s);
}

static void kill_in_collective(test_crew *crew, size_t world, size_t victim)
{
    kill_in_call(set_scene(crew, world, victim));
}

void survivors_recover_from_a_kill_of_rank_0_in_a_reduce(void **state)
{
    scene s = set_scene(*state, 3, 0);
    group_prepare(&s.group, (call){REDUCE, MAX_CHUNK, 0, 8});
    kill_in_call(s);
}

void survivors_recover_from_a_kill_in_a_collective(void **state)
{
    play_every_scene(*state, kill_in_collective);
}

/* The victim stops between its start and its first poll, and its sockets stay open. */
static void freeze(test_crew *crew, size_t world, size_t victim)
{
    scene s = set_scene(crew, world, victim);
    test_member *frozen = s.group.members[victim];
    group_run(&s.group, s.group.all, job_build);
    group_order(&s.group, victim)->signal = SIGSTOP;
    group_start(&s.group, ONLY(victim), job_call);
    member_await_signal(frozen, SIGSTOP);
    group_block(&s.group, s.others, job_call);
    group_abort(&s.group, s.others);
    group_expect_losses(&s.group, s.others, "the group changed");
    group_run(&s.group, s.others, job_check_memory);
    if (world > 2) check_new_group(crew, 2, (const size_t[]){0, 1});

    /* When it wakes it learns that it was left behind, and can join again. */
    assert_int_equal(kill(frozen->pid, SIGCONT), 0);
    group_expect_losses(&s.group, ONLY(victim), crew->kind == NCCL ? "" : "lost its connection");
    group_run(&s.group, ONLY(victim), job_check_memory);
    group_close(&s.group);
    if (world == 2) check_new_group(crew, 2, (const size_t[]){0, VICTIM});
}

void an_abort_frees_the_peers_of_a_frozen_rank(void **state)
{
    freeze(*state, 2, 1);
    freeze(*state, 3, 0);
}
