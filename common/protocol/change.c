#include "common/protocol/change.h"

#include "common/base/json.h"
#include "common/base/text.h"

static const char *const names[] = {
    [EL_CHANGE_NONE] = "none",
    [EL_CHANGE_JOINED] = "joined",
    [EL_CHANGE_NEW_WORKER] = "new_worker",
    [EL_CHANGE_LOST_CONNECTION] = "lost_connection",
    [EL_CHANGE_WORKER_KILLED] = "worker_killed",
    [EL_CHANGE_WORKER_HUNG] = "worker_hung",
    [EL_CHANGE_WORKER_FAILED] = "worker_failed",
    [EL_CHANGE_RESTARTED] = "restarted",
    [EL_CHANGE_DISPLACED] = "displaced",
    [EL_CHANGE_SILENT] = "silent",
    [EL_CHANGE_CUT_OFF] = "cut_off",
    [EL_CHANGE_LEASE_EXPIRED] = "lease_expired",
    [EL_CHANGE_DIED] = "died",
    [EL_CHANGE_LEFT] = "left",
    [EL_CHANGE_GAVE_UP] = "gave_up",
    [EL_CHANGE_QUARANTINED] = "quarantined",
};

bool el_change_is_loss(el_change_kind kind)
{
    return kind != EL_CHANGE_JOINED && kind != EL_CHANGE_NEW_WORKER &&
           kind != EL_CHANGE_LOST_CONNECTION;
}

const char *el_change_name(el_change_kind kind)
{
    return names[kind];
}

el_change_kind el_change_kind_in(const json_t *object, const char *key)
{
    size_t kind;
    return el_json_choice(object, key, names, EL_COUNT(names), &kind) ? (el_change_kind)kind
                                                                      : EL_CHANGE_NONE;
}

void el_changes_add(el_changes *changes, const char *node, el_change_kind kind)
{
    if (changes->count == EL_CHANGES_NAMED) return;
    el_change *change = &changes->items[changes->count++];
    el_copy(change->node, sizeof change->node, node);
    change->kind = kind;
}

json_t *el_changes_to_json(const el_changes *changes)
{
    json_t *array = json_array();
    for (size_t i = 0; i < changes->count; i++) {
        const el_change *change = &changes->items[i];
        json_t *item = json_pack("{s:o, s:s}", "node", el_json_string(change->node), "kind",
                                 names[change->kind]);
        if (json_array_append_new(array, item) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

el_changes el_changes_from_json(const json_t *array)
{
    el_changes changes = {0};
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        el_changes_add(&changes, el_json_text(item, "node"), el_change_kind_in(item, "kind"));
    }
    return changes;
}
