/* The conformance suite for communicators. It sees only el_comm_ops and the device that owns the
 * buffers, and is the same for every implementation, over the double and on a GPU. */
#include <math.h>

#include "common/base/text.h"
#include "common/cli/options.h"
#include "suite.h"

static const char *const names[] = {
    [TCP] = "tcp", [STAGED] = "staged", [MIXED] = "mixed", [NCCL] = "nccl"};

bool links_are_encrypted;

/* The linker puts this in place of el_is_loopback. */
bool pose_as_loopback(int fd) __asm__("__wrap_el_is_loopback");
bool pose_as_loopback(int fd)
{
    (void)fd;
    return !links_are_encrypted;
}

static void every_process_exits_cleanly(void **state)
{
    assert_true(crew_dismiss(*state));
}

#define with_crew(test) cmocka_unit_test_prestate_setup_teardown(test, NULL, crew_tidy, crew)

static int run_suite(test_crew *crew)
{
    const struct CMUnitTest tests[] = {
        with_crew(reduce_scatter_gives_each_rank_its_sum_and_leaves_the_input),
        with_crew(reduce_gives_rank_0_the_sum_and_leaves_the_input),
        with_crew(all_gather_gives_every_rank_every_chunk),
        with_crew(broadcast_copies_any_size),
        with_crew(any_rank_can_be_the_root_between_other_calls),
        with_crew(collectives_keep_their_place_in_the_side_queue),
        with_crew(one_thread_begins_a_collective_while_another_computes_and_then_finishes_it),
        with_crew(an_abort_from_the_polling_thread_ends_a_wait_for_the_whole_gpu),
        with_crew(ranks_that_disagree_about_the_call_are_caught),
        with_crew(an_abort_wakes_a_blocked_rank_and_spreads),
        with_crew(a_rank_that_hangs_up_fails_all_the_others),
        with_crew(a_wait_for_a_silent_rank_ends_at_its_deadline),
        with_crew(survivors_recover_from_a_kill_while_they_build),
        with_crew(survivors_recover_from_a_kill_while_all_build),
        with_crew(survivors_recover_from_a_kill_in_a_collective),
        with_crew(survivors_recover_from_a_kill_of_rank_0_in_a_reduce),
        with_crew(an_abort_frees_the_peers_of_a_frozen_rank),
        with_crew(every_process_exits_cleanly),
    };
    int failures = cmocka_run_group_tests_name(names[crew->kind], tests, NULL, NULL);
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

typedef struct {
    implementation kind;
    bool cycles, answered;
    cycles_plan plan;
} request;

static el_status parse_operands(const el_words *operands, request *r, el_error *err)
{
    const char *const *words = operands->items;
    size_t kind = 0;
    while (kind < EL_COUNT(names) && !(operands->count > 0 && el_same(words[0], names[kind])))
        kind++;
    r->kind = (implementation)kind;
    r->cycles = operands->count > 1;
    if (kind == EL_COUNT(names) || operands->count > 3 ||
        (r->cycles && !el_same(words[1], "cycles")))
        return el_fail(err, EL_INVALID, "expected tcp, staged, mixed or nccl, then [cycles [N]]");
    if (operands->count == 3 && (!el_parse_integer(words[2], &r->plan.count) || r->plan.count < 1 ||
                                 r->plan.count > 1000000))
        return el_fail(err, EL_INVALID, "the number of cycles must be from 1 to 1000000");
    if (!r->cycles && (r->plan.leak || isfinite(r->plan.seconds)))
        return el_fail(err, EL_INVALID, "--leak and --seconds are for cycles");
    return EL_OK;
}

static el_status parse(int argc, char **argv, request *r, el_error *err)
{
    const el_option options[] = {
        {"seconds", "S", "stop the cycles after this long, and then exit with 78",
         .real = &r->plan.seconds, .max = 1e9},
        {"encrypt", NULL, "use TLS on the links, as between hosts", .flag = &links_are_encrypted},
        {"leak", NULL, "leak in every cycle, to see the check fail", .flag = &r->plan.leak},
    };
    const el_command command = {
        .name = "test_comm",
        .summary = "test a communicator",
        .usage = "test_comm tcp|staged|mixed|nccl [--encrypt]\n"
                 "test_comm tcp|staged|mixed|nccl cycles [N] [OPTION...]\n",
        .description = "Runs the conformance suite, or N (100) cycles of build and abort.\n",
        .examples = "test_comm nccl cycles 100 --seconds 120\n",
        .options = options,
        .option_count = EL_COUNT(options)};
    el_words operands = {0};
    EL_TRY(el_options_parse(&command, argc, argv, &operands, &r->answered, err));
    return r->answered ? EL_OK : parse_operands(&operands, r, err);
}

int main(int argc, char **argv)
{
    el_error err;
    request r = {.plan = {.count = 100, .seconds = INFINITY}};
    if (parse(argc, argv, &r, &err) != EL_OK) {
        print_error("test_comm: %s\n", err.message);
        return EL_EXIT_BAD_INPUT;
    }
    if (r.answered) return EXIT_SUCCESS;
    if (r.kind != TCP) test_gpu_require();
    test_crew crew;
    crew_init(&crew, r.kind);
    return r.cycles ? run_cycles(&crew, r.plan) : run_suite(&crew);
}
