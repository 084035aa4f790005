#include "trainer/core/save/roll_call.h"

#include <string.h>

#include "trainer/comm/tree.h"

enum { HASH_WORDS = EL_DIGEST_DIGITS / 8 };

/* Writer `i` and shard `i` have a row. One max-reduction does it all: only the writer of the first
 * copy gives the record, and the copies are equal if the maximum of their fingerprints is their
 * minimum, which is the maximum of the complements. */
enum { STAGE, FINGERPRINT, NOT_FINGERPRINT, BYTES, HASH, ROW_WORDS = HASH + HASH_WORDS };

static void write_answer(const el_roll_answer *answer, uint64_t *rows)
{
    const el_shard_duty *duty = answer->duty;
    rows[ROW_WORDS * duty->rank + STAGE] = answer->stage;
    for (size_t i = 0; i < duty->shards; i++) {
        if (!el_shard_duty_covers(duty, duty->written, i)) continue;
        const el_shard_info *info = &answer->records[i].info;
        uint64_t *row = rows + ROW_WORDS * i;
        row[FINGERPRINT] = el_random_named(info->bytes, info->hash.text);
        row[NOT_FINGERPRINT] = ~row[FINGERPRINT];
        if (!el_shard_duty_covers(duty, duty->own, i)) continue;
        row[BYTES] = info->bytes;
        for (size_t word = 0; word < HASH_WORDS; word++)
            row[HASH + word] = el_get_u64((const uint8_t *)info->hash.text + 8 * word);
    }
}

static bool read_answers(const el_roll_answer *answer, const uint64_t *rows)
{
    size_t shards = answer->duty->shards;
    for (size_t i = 0; i < shards; i++)
        if (rows[ROW_WORDS * i + STAGE] != answer->stage) return false;
    for (size_t i = 0; i < shards; i++) {
        const uint64_t *row = rows + ROW_WORDS * i;
        el_shard_record *record = &answer->records[i];
        *record =
            (el_shard_record){el_shard_named(i, shards), row[FINGERPRINT] != ~row[NOT_FINGERPRINT]};
        record->info.bytes = row[BYTES];
        for (size_t word = 0; word < HASH_WORDS; word++)
            el_put_u64((uint8_t *)record->info.hash.text + 8 * word, row[HASH + word]);
    }
    return true;
}

_Static_assert(sizeof(el_roll) == sizeof(uint64_t[EL_MAX_WORLD][ROW_WORDS]), "a row for each rank");

el_status el_call_roll(el_links *links, el_roll *roll, size_t shards, const el_roll_answer *answer,
                       el_wait *wait, bool *all_present, el_error *err)
{
    *all_present = false;
    if (shards == 0 || shards > EL_MAX_WORLD)
        return el_fail(err, EL_PEER_LOST, "some rank voted for a save of %zu shards", shards);
    uint64_t *rows = memset(roll->words, 0, shards * ROW_WORDS * sizeof *rows);
    bool answers = answer && answer->duty->shards == shards;
    if (answers) write_answer(answer, rows);
    el_status status = el_tree_reduce(links, EL_TREE_MAX, rows, ROW_WORDS * shards, wait, err);
    *all_present = status == EL_OK && answers && read_answers(answer, rows);
    return status;
}
