#include "storage/weights/match.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "storage/weights/names.h"

static bool put(json_t *table, const char *key, int64_t number)
{
    return json_object_set_new_nocheck(table, key, json_integer(number)) == 0;
}

static bool index_names(const el_layout *model, json_t *indices)
{
    for (size_t i = 0; i < model->count; i++) {
        char name[EL_NAME_TEXT_BYTES];
        el_name_canonical(name, model->tensors[i].name);
        if (model->tensors[i].role == EL_ROLE_MODEL && !put(indices, name, (int64_t)i))
            return false;
    }
    return true;
}

/* A student's head often has another name than its teacher's, so a head's vote counts for less than
 * a network's rank, and that for less than any other vote. */
enum { TARGET, PLAIN, EMPTY, ONLINE, RANKS, RANK_WEIGHT = EL_WEIGHTS_LIMIT + 1 };

static int64_t weigh_vote(const char *name, const char *head)
{
    bool is_minor = (head && el_name_is_inside(name, head)) || el_name_is_auxiliary(name) ||
                    el_name_is_batch_counter(name);
    return is_minor ? 1 : RANKS * RANK_WEIGHT;
}

/* Each name votes for every prefix without which the model has it. */
static bool count_votes(const el_layout *stored, const json_t *indices, const char *head,
                        json_t *votes)
{
    for (size_t i = 0; i < stored->count; i++) {
        if (stored->tensors[i].role != EL_ROLE_MODEL) continue;
        char name[EL_NAME_TEXT_BYTES];
        el_name_canonical(name, stored->tensors[i].name);
        for (const char *rest = name; *rest; rest++) {
            if ((rest > name && rest[-1] != '.') || !json_object_get(indices, rest)) continue;
            char prefix[EL_NAME_TEXT_BYTES];
            el_format(prefix, sizeof prefix, "%.*s", (int)(rest - name), name);
            if (!put(votes, prefix, el_json_integer(votes, prefix) + weigh_vote(rest, head)))
                return false;
        }
    }
    return true;
}

static int64_t prefix_score(const char *prefix, const json_t *votes)
{
    int64_t rank = el_name_is_target(prefix)   ? TARGET
                   : el_name_is_online(prefix) ? ONLINE
                   : *prefix                   ? PLAIN
                                               : EMPTY;
    return json_integer_value(votes) + rank * RANK_WEIGHT;
}

static el_status choose_prefix(json_t *votes, char out[EL_NAME_TEXT_BYTES], el_error *err)
{
    const char *prefix;
    json_t *count;
    int64_t best = 0;
    json_object_foreach (votes, prefix, count)
        best = EL_MAX(best, prefix_score(prefix, count));
    size_t winners = 0;
    char list[EL_MESSAGE_BYTES / 2] = "";
    json_object_foreach (votes, prefix, count) {
        if (prefix_score(prefix, count) != best) continue;
        el_copy(out, EL_NAME_TEXT_BYTES, prefix);
        el_append(list, sizeof list, "%s%.*s", winners++ ? ", " : "", (int)strlen(prefix) - 1,
                  prefix);
    }
    if (winners <= 1) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "several of its layers fit the model equally well; choose with --key among: %s",
                   list);
}

static size_t find_in_model(const el_layout *model, const json_t *indices, const char *name,
                            const char *prefix)
{
    char canonical[EL_NAME_TEXT_BYTES];
    el_name_canonical(canonical, name);
    if (!el_starts_with(canonical, prefix)) return EL_NO_MATCH;
    /* Two of the model's names can have one canonical form. */
    const el_tensor_info *exact =
        el_starts_with(name, prefix) ? el_layout_find(model, name + strlen(prefix)) : NULL;
    if (exact && exact->role == EL_ROLE_MODEL) return (size_t)(exact - model->tensors);
    const json_t *index = json_object_get(indices, canonical + strlen(prefix));
    return index ? (size_t)json_integer_value(index) : EL_NO_MATCH;
}

static void pair_up(const el_layout *model, const el_layout *stored, const json_t *indices,
                    el_match *match)
{
    for (size_t i = 0; i < model->count; i++)
        match->stored[i] = EL_NO_MATCH;
    for (size_t i = 0; i < stored->count; i++) {
        if (stored->tensors[i].role != EL_ROLE_MODEL) continue;
        size_t ours = find_in_model(model, indices, stored->tensors[i].name, match->prefix);
        if (ours == EL_NO_MATCH || match->stored[ours] != EL_NO_MATCH) continue;
        match->stored[ours] = i;
        match->taken[i] = true;
        match->count++;
    }
}

el_status el_match_names(const el_layout *model, const el_layout *stored, const char *head,
                         el_match *out, el_error *err)
{
    el_match match = {.stored = calloc(model->count + 1, sizeof *match.stored),
                      .taken = calloc(stored->count + 1, sizeof *match.taken)};
    json_t *indices = json_object();
    json_t *votes = json_object();
    bool whole = match.stored && match.taken && index_names(model, indices) &&
                 count_votes(stored, indices, head, votes);
    el_status status =
        whole ? choose_prefix(votes, match.prefix, err) : el_fail_nomem(err, "matching names");
    if (status == EL_OK) {
        pair_up(model, stored, indices, &match);
        *out = match;
    } else {
        el_match_deinit(&match);
    }
    json_decref(indices);
    json_decref(votes);
    return status;
}

void el_match_deinit(el_match *match)
{
    free(match->stored);
    free(match->taken);
    *match = (el_match){0};
}
