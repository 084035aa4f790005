/* A generation: who trains together, and in which order. Agents agree on it through etcd and hand
 * it to their workers. */
#ifndef EL_COMMON_PROTOCOL_GENERATION_H
#define EL_COMMON_PROTOCOL_GENERATION_H

#include <jansson.h>

#include "common/base/net.h"
#include "common/base/random.h"
#include "common/protocol/change.h"

enum {
    EL_PROTOCOL_VERSION = 7, /* of everything that agents and workers say to each other */
    EL_MAX_WORLD = 4096,
    EL_REASON_BYTES = 512,
};

/* How a worker finds its agent. messages.h lists what they say. */
#define EL_AGENT_FD_VARIABLE "ELASTIC_AGENT_FD"
#define EL_AGENT_HOST_VARIABLE "ELASTIC_AGENT_HOST"
#define EL_LOCAL_RANK_VARIABLE "ELASTIC_LOCAL_RANK"

typedef struct {
    char node[EL_NAME_BYTES];
    el_token worker; /* names one process, so a restarted worker is never taken for the old one */
    el_address address;
} el_seat;

/* Zero is "no generation". */
typedef struct {
    int64_t number;
    el_token token;
    bool waiting; /* below the minimum: the members save their state, and do not train */
    char reason[EL_REASON_BYTES];
    el_changes changes;
    el_seat *seats; /* by rank; those of one node are adjacent */
    size_t world;
    int64_t saved_step; /* to workers: etcd remembers a checkpoint of this step; else 0 */
} el_generation;

void el_generation_deinit(el_generation *generation);
/* False if out of memory. */
bool el_generation_copy(el_generation *out, const el_generation *generation);

/* In the tree that votes travel on. Rank 0 has none. */
static inline size_t el_parent_rank(size_t rank)
{
    return (rank - 1) / 2;
}

size_t el_generation_nodes(const el_generation *generation);
/* The worker's rank, or -1. */
int64_t el_generation_rank(const el_generation *generation, el_token worker);
/* How many nodes of `earlier` have a worker with no seat in `later`. */
size_t el_generation_nodes_with_losses(const el_generation *later, const el_generation *earlier);
/* Whether every worker of `earlier` also has a seat in `later`. */
bool el_generation_keeps(const el_generation *later, const el_generation *earlier);

/* The encoders give NULL if out of memory. The decoders trust nothing, and write only on success.
 */
json_t *el_seats_to_json(const el_seat *seats, size_t count);
bool el_seats_from_json(const json_t *array, el_seat **out, size_t *out_count);
json_t *el_generation_to_json(const el_generation *generation);
bool el_generation_from_json(const json_t *object, el_generation *out);

#endif
