/* Usage: exchange RANKS VALUES REPEATS [tls]
 *
 * Forks the ranks, which sum that many values over loopback as a step does. Rank 0 prints the
 * milliseconds of each exchange after the first, until all ranks hold the result. With `tls` the
 * links are encrypted, as between hosts. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/comm/tree.h"
#include "trainer/core/sum/sums.h"

enum { MOST_RANKS = 64, PATIENCE_MS = 60000 };

typedef struct {
    int64_t values, repeats;
    el_generation generation;
    el_seat seats[MOST_RANKS];
    int listeners[MOST_RANKS];
} trial;

static bool encrypted;

/* The linker puts this in place of el_is_loopback. */
bool pose_as_loopback(int fd) __asm__("__wrap_el_is_loopback");
bool pose_as_loopback(int fd)
{
    (void)fd;
    return !encrypted;
}

static el_status meet(el_links *links, el_wait *wait, el_error *err)
{
    uint64_t nothing = 0;
    return el_tree_reduce(links, EL_TREE_MAX, &nothing, 1, wait, err);
}

static el_status time_one(el_sums *sums, el_comm *comm, el_links *links, bool counts, el_error *err)
{
    const el_batch batch = {.samples = links->world, .micro_batch = 1, .micro_count = links->world};
    el_wait wait = el_wait_begin("the other ranks", -1, PATIENCE_MS);
    el_sums_clear(sums);
    for (size_t i = 0; i < sums->total; i++)
        sums->results[i] = (float)(i & 1023);
    el_sums_add(sums, 0, &batch, 1, sums->results);
    EL_TRY(meet(links, &wait, err));
    double began = el_now_seconds();
    EL_TRY(el_sums_reduce(sums, &batch, comm, links->rank, links->world, &wait, err));
    EL_TRY(meet(links, &wait, err));
    double ms = 1e3 * (el_now_seconds() - began);
    for (size_t i = 0; i < sums->total; i++)
        if (sums->results[i] != (float)((i & 1023) * links->world))
            return el_fail(err, EL_IO, "value %zu of the sum is wrong", i);
    if (counts && printf("%f\n", ms) < 0) return el_fail_errno(err, EL_IO, "cannot write");
    return EL_OK;
}

static el_status be_rank(const trial *t, size_t rank, el_error *err)
{
    el_links links;
    el_wait wait = el_wait_begin("the other ranks", -1, PATIENCE_MS);
    EL_TRY(el_links_connect(&links, &t->generation, rank, t->listeners[rank], &(el_secret){0},
                            &wait, err));
    elastic_sum spec = {.name = "values", .count = (size_t)t->values, .reduction = ELASTIC_TOTAL};
    el_sums sums;
    el_comm *comm = NULL;
    el_status status = el_sums_init(&sums, &el_host_device, &spec, 1, err);
    if (status == EL_OK)
        status = el_comm_create_tcp(&links, el_sums_chunk(&sums, links.world), &wait, &comm, err);
    for (int64_t i = 0; status == EL_OK && i <= t->repeats; i++)
        status = time_one(&sums, comm, &links, rank == 0 && i > 0, err);
    el_comm_give_up(comm, &links);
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
    for (int64_t rank = 0; rank < ranks; rank++)
        if (el_listen("127.0.0.1", &t.listeners[rank], &t.seats[rank].address, &err) != EL_OK)
            return el_report_error(&err);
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
