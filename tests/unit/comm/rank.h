/* A process that plays one rank after another. It sleeps until the test rings, runs the job on its
 * desk, writes a report there, and rings back. cmocka's assertions work only in the test's own
 * process, so a job judges its results itself and gives EL_DAMAGED for wrong ones. */
#ifndef EL_TESTS_RANK_H
#define EL_TESTS_RANK_H

#include <stdatomic.h>

#include "gpu.h"
#include "trainer/core/sum/device.h"

/* Odd sizes, so that no segment or socket buffer divides them. */
enum { LARGE_BYTES = (6 << 20) + 3, MAX_CHUNK = LARGE_BYTES / 8, MAX_CHUNK_BYTES = MAX_CHUNK * 8 };
enum { RANK_LIMIT = 8, PATIENCE_MS = 60000 };

typedef enum { TCP, STAGED, MIXED, NCCL } implementation;
typedef enum { REDUCE_SCATTER, ALL_GATHER, REDUCE, BROADCAST } collective;
typedef enum { THREADS, DESCRIPTORS, RESIDENT_KIB, DEVICE_KIB, RESOURCE_COUNT } resource;

typedef struct {
    collective kind;
    size_t size; /* values or bytes, as the call takes it */
    size_t root;
    size_t width; /* of a value: 4 or 8 bytes in a sum, and otherwise 1 */
} call;

/* As if each rank had a host of its own. */
extern bool links_are_encrypted;

typedef struct test_rank test_rank;
typedef el_status rank_job(test_rank *rank, el_error *err);

typedef struct {
    rank_job *job;
    uint64_t timeout_ms;
    size_t rank, world;
    el_token token;
    el_seat seats[RANK_LIMIT];
    call call;
    uint64_t seed; /* of every rank's input, so that each can work out what to expect */

    /* Unless 0, the rank sends itself this signal inside create_comm or the collective. If that is
     * over before the time has come, it carries on unharmed. */
    int signal;
    double signal_after_seconds; /* of create_comm */
    uint64_t signal_after_polls; /* of the collective */
} rank_order;

typedef struct {
    el_status status;
    el_error err;
    atomic_bool entered;  /* nothing is left to do before the call that needs the peers */
    atomic_bool finished; /* that call succeeded, whatever became of the vote */
    _Atomic uint64_t polls;
    double build_seconds, abort_seconds;
    int64_t usage[RESOURCE_COUNT];
} rank_report;

/* Shared between the two processes. The order is the test's to write, and keeps its values. */
typedef struct {
    rank_order order;
    rank_report report;
    el_address address;
} rank_desk;

struct test_rank {
    const rank_order *order;
    rank_report *report;
    bool on_gpu, staged;
    test_gpu gpu;
    const el_device *device;
    int listener, abort_fd;
    el_links links;
    el_wait wait;
    el_comm *comm;

    void *state;   /* stands for the weights: no fault may touch it */
    void *buffer;  /* the input of the call */
    void *sums;    /* the output of a sum */
    void *ballast; /* what the rank has leaked on purpose */
    size_t ballast_bytes;
};

/* Rings once it is ready, and serves until the test hangs up. Gives the exit code. */
int rank_serve(implementation kind, size_t number, rank_desk *desk, int bell, int abort_fd);

/* Closes the links and then aborts, as a worker does. Follows every job that fails. */
void rank_leave(test_rank *rank);
/* Returns once every rank has come this far. */
el_status rank_vote(test_rank *rank, el_error *err);

/* Fails unless the memory, which is the device's, holds what is expected. */
el_status rank_compare(const test_rank *rank, const char *what, const void *memory,
                       const void *expected, size_t bytes, el_error *err);
el_status rank_check_state(const test_rank *rank, el_error *err);

/* Random bits, whose sums therefore wrap. Free the result. */
uint64_t *random_words(uint64_t key, size_t bytes);

#endif
