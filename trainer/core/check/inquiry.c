#include "trainer/core/check/inquiry.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

enum { COMPUTED = 1, FINITE = 2, FLAG_BITS = 2 };

el_finding el_finding_of(uint64_t checksum, bool finite)
{
    /* Mixed first, so that the two bits which are dropped are no float's sign and exponent. */
    return el_random(0, checksum) << FLAG_BITS | (finite ? FINITE : 0) | COMPUTED;
}

el_status el_inquiry_regroup(el_inquiry *q, const el_generation *generation, size_t max_micro_count,
                             el_error *err)
{
    el_inquiry_deinit(q);
    size_t capacity = EL_MAX(generation->world, max_micro_count);
    *q = (el_inquiry){.generation = generation,
                      .members = calloc(generation->world, sizeof *q->members),
                      .records = calloc(generation->world, sizeof *q->records),
                      .checks = calloc(capacity, sizeof *q->checks),
                      .results = calloc(capacity, sizeof *q->results),
                      .nondeterministic = q->nondeterministic,
                      .faulty_first = q->faulty_first};
    if (q->members && q->records && q->checks && q->results) return EL_OK;
    return el_fail_nomem(err, "forming a group");
}

void el_inquiry_deinit(el_inquiry *q)
{
    free(q->members);
    free(q->records);
    free(q->checks);
    free(q->results);
}

/* Who computes what. */

static bool are_like(const el_inquiry *q, size_t a, size_t b)
{
    return q->members[a].numerics == q->members[b].numerics;
}

static bool share_a_node(const el_inquiry *q, size_t a, size_t b)
{
    return el_same(q->generation->seats[a].node, q->generation->seats[b].node);
}

/* The like rank best placed to check `a` and `b`, which may be one rank; or EL_NOBODY. Above all it
 * is not itself in question, and next it is on another node, or else on the newer one's. `turn`
 * picks among equals. */
static size_t find_witness(const el_inquiry *q, size_t a, size_t b, uint64_t turn)
{
    size_t world = q->generation->world;
    size_t older = q->members[a].standing < q->members[b].standing ? b : a;
    size_t newer = older == a ? b : a;
    size_t best = EL_NOBODY;
    int best_worth = -1;
    for (size_t i = 0; i < world; i++) {
        size_t rank = (a + 1 + turn + i) % world;
        if (rank == a || rank == b || !are_like(q, a, rank)) continue;
        int distance = share_a_node(q, older, rank) ? 0 : share_a_node(q, newer, rank) ? 1 : 2;
        bool is_clear = !q->records[rank].involved || q->records[rank].passed;
        int worth = 6 * is_clear + 2 * distance + (q->members[rank].standing == EL_CHECKED);
        if (worth > best_worth) best = rank;
        best_worth = EL_MAX(best_worth, worth);
    }
    return best;
}

/* One of that rank's micro-batches, or EL_NOBODY. */
static size_t find_micro(const uint64_t *owners, size_t micro_count, size_t rank, uint64_t turn)
{
    for (size_t i = 0; i < micro_count; i++)
        if (owners[(turn + i) % micro_count] == rank) return (turn + i) % micro_count;
    return EL_NOBODY;
}

static void begin(el_inquiry *q)
{
    q->stage = EL_INQUIRY_NONE;
    q->count = 0;
    memset(q->records, 0, q->generation->world * sizeof *q->records);
}

static void add_check(el_inquiry *q, size_t micro, size_t owner, size_t repeater)
{
    q->checks[q->count++] = (el_repeat){.micro = micro, .ranks = {owner, repeater, EL_NOBODY}};
    q->records[repeater].repeats = true;
}

void el_inquiry_cross_check(el_inquiry *q, const uint64_t *owners, size_t micro_count,
                            bool periodic, uint64_t turn)
{
    begin(q);
    for (size_t rank = 0; rank < q->generation->world && !q->nondeterministic; rank++) {
        if (!periodic && q->members[rank].standing == EL_CHECKED) continue;
        size_t peer = find_witness(q, rank, rank, turn);
        if (peer == EL_NOBODY) {
            q->members[rank].standing = EL_CHECKED; /* as far as this group can */
            continue;
        }
        size_t theirs = find_micro(owners, micro_count, peer, turn);
        size_t ours = find_micro(owners, micro_count, rank, turn);
        if (theirs != EL_NOBODY)
            add_check(q, theirs, peer, rank);
        else if (ours != EL_NOBODY)
            add_check(q, ours, rank, peer);
    }
    if (q->count > 0) q->stage = EL_INQUIRY_CROSS_CHECK;
}

void el_inquiry_put_off(el_inquiry *q, bool periodic)
{
    begin(q);
    for (size_t rank = 0; periodic && rank < q->generation->world; rank++)
        q->members[rank].standing = EL_MIN(q->members[rank].standing, (uint64_t)EL_WARM);
}

void el_inquiry_not_finite(el_inquiry *q, const uint64_t *owners, size_t micro_count)
{
    begin(q);
    q->stage = EL_INQUIRY_NOT_FINITE;
    for (size_t micro = 0; micro < micro_count; micro++)
        if (owners[micro] != EL_NOBODY) q->records[owners[micro]].involved = true;
    for (size_t micro = 0; micro < micro_count; micro++) {
        size_t owner = owners[micro];
        if (owner == EL_NOBODY) continue;
        size_t witness = find_witness(q, owner, owner, q->count);
        add_check(q, micro, owner, witness == EL_NOBODY ? owner : witness);
    }
}

bool el_inquiry_repeats(const el_inquiry *q, size_t role)
{
    return role == EL_REPEATER || q->stage == EL_INQUIRY_TIE_BREAK;
}

/* A NaN. */

bool el_inquiry_is_bad_data(const el_inquiry *q, size_t check)
{
    return !(q->results[check].findings[EL_REPEATER] & FINITE);
}

static size_t count_faulty(const el_inquiry *q)
{
    size_t count = 0;
    for (size_t rank = 0; rank < q->generation->world; rank++)
        count += q->records[rank].faulty;
    return count;
}

/* A faulty device goes first, even beside bad data: what it repeated for others shows nothing. */
static el_inquiry_verdict judge_not_finite(el_inquiry *q)
{
    for (size_t rank = 0; rank < q->generation->world; rank++)
        q->records[rank].faulty = q->records[rank].involved && !q->nondeterministic;
    bool bad_data = false;
    bool has_witnesses = true;
    for (size_t i = 0; i < q->count; i++) {
        if (!el_inquiry_is_bad_data(q, i)) continue;
        q->records[q->checks[i].ranks[EL_OWNER]].faulty = false;
        bad_data = true;
    }
    for (const el_repeat *check = q->checks; check < q->checks + q->count; check++)
        if (q->records[check->ranks[EL_OWNER]].faulty)
            has_witnesses &= check->ranks[EL_OWNER] != check->ranks[EL_REPEATER];
    size_t faulty = count_faulty(q);
    if (faulty > 0 && faulty < q->generation->world && has_witnesses) return EL_VERDICT_FAULTY;
    return bad_data ? EL_VERDICT_BAD_DATA : EL_VERDICT_TRANSIENT;
}

/* A difference. */

static uint64_t hash_first_node(const el_inquiry *q)
{
    return el_random_named(0, q->generation->seats[0].node) | 1;
}

static el_inquiry_verdict judge_cross_check(el_inquiry *q)
{
    size_t differing = 0;
    for (size_t i = 0; i < q->count; i++) {
        el_repeat check = q->checks[i];
        memcpy(check.first, q->results[i].findings, sizeof check.first);
        bool agree = check.first[EL_OWNER] == check.first[EL_REPEATER];
        for (size_t role = EL_OWNER; role <= EL_REPEATER; role++) {
            q->records[check.ranks[role]].passed |= agree;
            q->records[check.ranks[role]].involved |= !agree;
        }
        if (!agree) q->checks[differing++] = check;
    }
    q->count = differing;
    for (el_repeat *check = q->checks; check < q->checks + q->count; check++)
        check->ranks[EL_THIRD] =
            find_witness(q, check->ranks[EL_OWNER], check->ranks[EL_REPEATER], 0);
    return differing > 0 ? EL_VERDICT_OPEN : EL_VERDICT_PASSED;
}

static bool is_steady(const el_inquiry *q, size_t check, size_t role)
{
    return q->results[check].findings[role] == q->checks[check].first[role];
}

static bool has_sound_node(const el_inquiry *q, size_t accused)
{
    for (size_t rank = 0; rank < q->generation->world; rank++)
        if (q->records[rank].passed && share_a_node(q, accused, rank)) return true;
    return false;
}

/* A fault can be a whole node's, as a bad copy of the data is. So a third rank that sides with its
 * own node against another shows nothing, unless the two nodes have agreed elsewhere. */
static bool is_impartial(const el_inquiry *q, const size_t ranks[EL_ROLES], size_t role)
{
    size_t accused = ranks[EL_REPEATER - role];
    return !share_a_node(q, ranks[EL_THIRD], ranks[role]) ||
           share_a_node(q, accused, ranks[role]) || has_sound_node(q, accused);
}

/* Whether this side of a difference is shown to be right, and thereby the other wrong. */
static bool is_vindicated(const el_inquiry *q, size_t check, size_t role)
{
    const el_finding *findings = q->results[check].findings;
    if (!is_steady(q, check, role)) return false;
    const size_t *ranks = q->checks[check].ranks;
    bool other_wavers = !is_steady(q, check, EL_REPEATER - role);
    if (ranks[EL_THIRD] == EL_NOBODY) return other_wavers;
    return findings[EL_THIRD] == findings[role] && (other_wavers || is_impartial(q, ranks, role));
}

static bool has_any_passed(const el_inquiry *q)
{
    for (size_t rank = 0; rank < q->generation->world; rank++)
        if (q->records[rank].passed) return true;
    return false;
}

/* Either no rank can reproduce itself, or each has a result of its own. */
static bool shows_nondeterminism(const el_inquiry *q, size_t check)
{
    if (!is_steady(q, check, EL_OWNER) && !is_steady(q, check, EL_REPEATER)) return true;
    const el_finding *findings = q->results[check].findings;
    return q->checks[check].ranks[EL_THIRD] != EL_NOBODY && !has_any_passed(q) &&
           findings[EL_THIRD] != findings[EL_OWNER] && findings[EL_THIRD] != findings[EL_REPEATER];
}

/* A compiler or an autotuner may pick other kernels for a process's first calls. */
static bool is_warming_up(const el_inquiry *q)
{
    for (size_t i = 0; i < q->count; i++)
        for (size_t role = EL_OWNER; role <= EL_REPEATER; role++)
            if (q->members[q->checks[i].ranks[role]].standing == EL_COLD && !is_steady(q, i, role))
                return true;
    return false;
}

/* Devices do not fail by their place: it is the program if rank 0 is wrong again on another node,
 * or if one worker on every node is. */
static bool follows_the_rank(const el_inquiry *q)
{
    if (q->records[0].faulty && q->faulty_first != 0 && q->faulty_first != hash_first_node(q))
        return true;
    size_t nodes = 0;
    size_t last = EL_NOBODY;
    for (size_t rank = 0; rank < q->generation->world; rank++) {
        if (!q->records[rank].faulty) continue;
        nodes += last == EL_NOBODY || !share_a_node(q, last, rank);
        last = rank;
    }
    return nodes > 1 && nodes == el_generation_nodes(q->generation);
}

static el_inquiry_verdict judge_tie_break(el_inquiry *q)
{
    if (is_warming_up(q)) return EL_VERDICT_WARMING_UP;
    bool by_program = false;
    for (size_t i = 0; i < q->count; i++) {
        by_program |= shows_nondeterminism(q, i);
        for (size_t role = EL_OWNER; role <= EL_REPEATER; role++) {
            el_record *record = &q->records[q->checks[i].ranks[role]];
            record->faulty |= is_vindicated(q, i, EL_REPEATER - role);
        }
    }
    if (by_program || follows_the_rank(q)) return EL_VERDICT_NONDETERMINISTIC;
    size_t faulty = count_faulty(q);
    return faulty > 0 && faulty < q->generation->world ? EL_VERDICT_FAULTY : EL_VERDICT_UNSETTLED;
}

/* A rank is not checked again in this group because of what is now known. */
static void update_standings(el_inquiry *q, el_inquiry_verdict verdict)
{
    for (size_t rank = 0; rank < q->generation->world; rank++) {
        const el_record *record = &q->records[rank];
        uint64_t *standing = &q->members[rank].standing;
        if (verdict == EL_VERDICT_WARMING_UP)
            *standing = record->involved ? EL_WARM : EL_MAX(*standing, EL_WARM);
        else if (record->passed || record->involved)
            *standing = EL_CHECKED;
    }
    if (q->records[0].passed && !q->records[0].involved) q->faulty_first = 0;
    if (verdict == EL_VERDICT_FAULTY && q->records[0].faulty) q->faulty_first = hash_first_node(q);
    q->nondeterministic |= verdict == EL_VERDICT_NONDETERMINISTIC;
}

el_inquiry_verdict el_inquiry_judge(el_inquiry *q)
{
    el_inquiry_stage stage = q->stage;
    EL_ASSERT(stage != EL_INQUIRY_NONE);
    q->stage = EL_INQUIRY_NONE;
    if (stage == EL_INQUIRY_NOT_FINITE) return judge_not_finite(q);
    el_inquiry_verdict verdict =
        stage == EL_INQUIRY_CROSS_CHECK ? judge_cross_check(q) : judge_tie_break(q);
    if (verdict == EL_VERDICT_OPEN)
        q->stage = EL_INQUIRY_TIE_BREAK;
    else
        update_standings(q, verdict);
    return verdict;
}

void el_inquiry_discard_round(el_inquiry *q)
{
    for (size_t rank = 0; rank < q->generation->world; rank++)
        if (q->records[rank].passed && !q->records[rank].involved)
            q->members[rank].standing = EL_WARM;
}
