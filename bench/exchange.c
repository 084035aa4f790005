/* Usage: exchange RANKS VALUES REPEATS [tls]
 *
 * Forks the ranks, which sum that many values over loopback as a step does. Rank 0 prints the
 * milliseconds of each exchange after a warm-up, until all ranks hold the result. With `tls` the
 * links are encrypted, as between hosts. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/core/group/group.h"
#include "trainer/core/sum/grids.h"

enum { MOST_RANKS = 64, WARM_UP = 2 };

typedef struct {
    int64_t values, repeats;
    el_generation generation;
    el_seat seats[MOST_RANKS];
    el_group groups[MOST_RANKS];
} trial;

static bool encrypted;

/* The linker puts this in place of el_is_loopback. */
bool pose_as_loopback(int fd) __asm__("__wrap_el_is_loopback");
bool pose_as_loopback(int fd)
{
    (void)fd;
    return !encrypted;
}

static el_status meet(el_group *group, uint64_t *peak, el_error *err)
{
    return el_group_reduce(group, EL_TREE_MAX, peak, 1, "the other ranks", err);
}

/* The first round leaves the grid narrow, as a dense layer's is. */
static el_status time_one(el_sums *sums, el_group *group, uint64_t round, el_error *err)
{
    size_t world = group->links.world;
    const el_batch batch = {.samples = world, .micro_batch = 1, .micro_count = world};
    el_sums_clear(sums);
    for (size_t i = 0; i < sums->total; i++)
        sums->results[i] = (float)(i % 251 * (group->links.rank == 0 ? world : 0));
    el_sums_add(sums, 0, &batch, (el_share){1, 1}, sums->results,
                &(el_additions){.device = sums->device});
    uint64_t peak;
    EL_TRY(el_sums_read_peaks(sums, &batch, &peak, err));
    EL_TRY(meet(group, &peak, err));
    double began = el_now_seconds();
    el_grids_choose_widths(sums);
    el_group_begin_exchange(group, sums, &batch, (el_cargo){0}, NULL);
    EL_TRY(el_group_finish_exchange(group, err));
    EL_TRY(meet(group, &peak, err));
    double ms = 1e3 * (el_now_seconds() - began);
    if (round == 0 && !el_grids_judge(sums, &batch, &peak)) return EL_OK;
    for (size_t i = 0; i < sums->total; i++)
        if (sums->results[i] != (float)(i % 251))
            return el_fail(err, EL_IO, "value %zu of the sum is wrong", i);
    if (round >= WARM_UP && group->links.rank == 0 && printf("%f\n", ms) < 0)
        return el_fail_errno(err, EL_IO, "cannot write");
    return el_grids_commit(sums, &batch, &peak, 1, err);
}

static el_status be_rank(trial *t, size_t rank, el_error *err)
{
    el_group *group = &t->groups[rank];
    el_generation generation;
    if (!el_generation_copy(&generation, &t->generation)) return el_fail_nomem(err, "starting");
    EL_TRY(el_group_connect(group, &generation, rank, &(el_secret){0}, err));
    EL_TRY(el_group_build_comm(group, &(el_comm_choice){0}, err));
    elastic_sum spec = {.name = "values", .count = (size_t)t->values, .reduction = ELASTIC_MEAN};
    el_sums sums;
    el_status status = el_sums_init(&sums, &el_host_device, &spec, 1, NULL, err);
    for (uint64_t round = 0; status == EL_OK && round < WARM_UP + (uint64_t)t->repeats; round++)
        status = time_one(&sums, group, round, err);
    el_group_close(group);
    el_sums_deinit(&sums);
    return status;
}

int main(int argc, char **argv)
{
    static trial t;
    int64_t ranks;
    encrypted = argc == 5 && el_same(argv[4], "tls");
    if (argc != 4 + encrypted || !el_parse_integer(argv[1], &ranks) || ranks < 2 ||
        ranks > MOST_RANKS || !el_parse_integer(argv[2], &t.values) || t.values < 1 ||
        !el_parse_integer(argv[3], &t.repeats))
        return EL_EXIT_BAD_INPUT;
    t.generation = (el_generation){.token = 1, .seats = t.seats, .world = (size_t)ranks};
    el_error err;
    static const atomic_bool never;
    const el_group_options options = {.device = &el_host_device,
                                      .host = "127.0.0.1",
                                      .most_values = (size_t)t.values,
                                      .bucket_bytes =
                                          (size_t)el_variable_number("ELASTIC_BUCKET_BYTES", 0),
                                      .aborted = &never,
                                      .abort_fd = -1,
                                      .leaving = &never};
    for (int64_t rank = 0; rank < ranks; rank++) {
        if (el_group_init(&t.groups[rank], &options, &err) != EL_OK) return el_report_error(&err);
        t.seats[rank].address = t.groups[rank].address;
    }
    for (size_t rank = 1; rank < t.generation.world; rank++) {
        pid_t child = fork();
        if (child < 0) return EXIT_FAILURE;
        if (child == 0)
            return be_rank(&t, rank, &err) == EL_OK ? EXIT_SUCCESS : el_report_error(&err);
    }
    int code = be_rank(&t, 0, &err) == EL_OK ? EXIT_SUCCESS : el_report_error(&err);
    for (int outcome; wait(&outcome) > 0;)
        if (outcome != 0) code = EXIT_FAILURE;
    return code;
}
