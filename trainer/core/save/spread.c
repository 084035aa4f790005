#include "trainer/core/save/spread.h"

#include <stdlib.h>

#include "common/base/text.h"
#include "trainer/comm/tree.h"
#include "trainer/core/job.h"

/* A shard's record as it travels: its length, and the digits of its hash. */
enum { HASH_WORDS = EL_DIGEST_DIGITS / 8, RECORD_WORDS = 1 + HASH_WORDS };

bool el_spread_leads_node(const el_generation *generation, size_t rank)
{
    return rank == 0 || !el_same(generation->seats[rank].node, generation->seats[rank - 1].node);
}

void el_spread_place(const el_generation *generation, size_t rank, size_t replicas, size_t *first,
                     size_t *count)
{
    size_t world = generation->world;
    size_t begin = rank;
    size_t end = rank + 1;
    while (!el_spread_leads_node(generation, begin))
        begin--;
    while (end < world && !el_spread_leads_node(generation, end))
        end++;
    /* The node keeps the shards of its own ranks and of the nodes before it. */
    size_t kept = 0;
    for (size_t nodes = 0; nodes < replicas && kept < world;)
        nodes += el_spread_leads_node(generation, (end + world - ++kept) % world);
    size_t workers = end - begin;
    EL_ASSERT(workers > 0 && world > 0);
    size_t from = kept * (rank - begin) / workers;
    *count = kept * (rank - begin + 1) / workers - from;
    *first = (end + world - kept + from) % world;
}

/* Copies of a shard need not be equal files, so one writer speaks for each. `shards` is NULL on a
 * rank that joined after the save began. */
static el_status swap_records(elastic_job *job, el_shard_info *shards, size_t count,
                              uint64_t *speakers, el_wait *wait, el_error *err)
{
    el_links *links = &job->group.links;
    uint64_t *records = speakers + count;
    for (size_t i = 0; shards && i < count; i++)
        speakers[i] = shards[i].bytes > 0 ? links->rank + 1 : 0;
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, speakers, count, wait, err));
    for (size_t i = 0; shards && i < count; i++) {
        if (speakers[i] != links->rank + 1) continue;
        records[RECORD_WORDS * i] = shards[i].bytes;
        for (size_t word = 0; word < HASH_WORDS; word++)
            records[RECORD_WORDS * i + 1 + word] =
                el_get_u64((const uint8_t *)shards[i].hash.text + 8 * word);
    }
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, records, RECORD_WORDS * count, wait, err));
    for (size_t i = 0; shards && i < count; i++) {
        shards[i].bytes = records[RECORD_WORDS * i];
        for (size_t word = 0; word < HASH_WORDS; word++)
            el_put_u64((uint8_t *)shards[i].hash.text + 8 * word,
                       records[RECORD_WORDS * i + 1 + word]);
    }
    return EL_OK;
}

el_status el_spread_advance(elastic_job *job, bool *stuck, el_error *err)
{
    el_saving *saving = &job->saving;
    el_links *links = &job->group.links;
    el_shard_info *shards = NULL;
    el_save_gate gate = el_saver_gate(saving->saver, &shards);
    /* Silence proves nothing, so the writers are counted. */
    uint64_t count = gate != EL_GATE_NONE ? saving->shard_count : 0;
    uint64_t arrived[] = {gate == EL_GATE_WRITTEN, gate == EL_GATE_PUBLISHED};
    el_wait wait = el_group_wait(&job->group, "the other ranks' word on a checkpoint");
    EL_TRY(el_tree_reduce(links, EL_TREE_MAX, &count, 1, &wait, err));
    EL_TRY(el_tree_reduce(links, EL_TREE_SUM, arrived, EL_COUNT(arrived), &wait, err));
    bool all = count > 0 && count <= links->world && (arrived[0] == count || arrived[1] == count);
    *stuck = !all && gate != EL_GATE_NONE;
    if (!all) return EL_OK;
    if (arrived[0] == count) {
        uint64_t *room = calloc(count * (1 + RECORD_WORDS), sizeof *room);
        if (!room) return el_fail_nomem(err, "listing a checkpoint's shards");
        el_status status = swap_records(job, shards, count, room, &wait, err);
        free(room);
        EL_TRY(status);
    }
    if (gate != EL_GATE_NONE) el_saver_pass_gate(saving->saver);
    return EL_OK;
}
