#include "chaos/trace/fault.h"

#include <string.h>

#include "common/base/text.h"

enum {
    CRASH = EL_AT_WORKER | EL_LETHAL | EL_STOPS_STEPS,
    CUT = EL_CUTS | EL_LASTS | EL_STOPS_STEPS | EL_SICKENS,
    FAULTY = EL_AT_WORKER | EL_LETHAL | EL_SPOILS | EL_SICKENS,
    CATCH_UP = EL_AT_WORKER | EL_LETHAL | EL_IN_CATCH_UP | EL_NEEDS_BUCKETS,
    WIPE = EL_AT_ALL | EL_LETHAL | EL_STOPS_STEPS,
};

enum { RARITY_LIMIT = 1000000 };

/* Between two nodes nobody can tell which one is cut off or wrong, so those kinds need three. */
static const el_fault_class CLASSES[EL_FAULT_KINDS] = {
    [EL_KILL_WORKER] = {"kill-worker", CRASH, 1, EL_CHANGE_WORKER_KILLED, NULL},
    [EL_KILL_NODE] = {"kill-node", EL_LETHAL | EL_STOPS_STEPS, 1, EL_CHANGE_DIED, NULL},
    [EL_JOIN_NODE] = {"join", 0, 1, EL_CHANGE_NONE, NULL},
    [EL_KILL_ALL] = {"kill-all", WIPE, 1, EL_CHANGE_NONE, NULL},
    [EL_DRAIN] = {"drain", EL_LETHAL | EL_STOPS_STEPS, 2, EL_CHANGE_LEFT, NULL},
    [EL_FREEZE_NODE] = {"freeze-node", EL_LASTS | EL_STOPS_STEPS | EL_SICKENS, 2, EL_CHANGE_SILENT,
                        NULL},
    [EL_FREEZE_ALL] = {"freeze-all", EL_AT_ALL | EL_LASTS, 1, EL_CHANGE_NONE, NULL},
    [EL_HANG_WORKER] = {"hang-worker", CRASH | EL_SICKENS, 1, EL_CHANGE_WORKER_HUNG, NULL},
    [EL_STRAGGLER] = {"straggler", EL_AT_WORKER | EL_LASTS, 2, EL_CHANGE_NONE, NULL},
    [EL_FLIP] = {"flip-bit", EL_AT_WORKER | EL_SPOILS, 2, EL_CHANGE_NONE, NULL},
    [EL_CRASH_STEP] = {"crash-step", CRASH, 2, EL_CHANGE_WORKER_KILLED, "step-"},
    [EL_CRASH_EXCHANGE] = {"crash-exchange", CRASH | EL_NEEDS_BUCKETS, 2, EL_CHANGE_WORKER_KILLED,
                           "bucket-"},
    [EL_CRASH_RECOVERY] = {"crash-recovery", EL_AT_WORKER | EL_LETHAL | EL_AT_TWO, 3,
                           EL_CHANGE_WORKER_KILLED, "recovery-"},
    [EL_CRASH_DONOR] = {"crash-donor", CATCH_UP | EL_AT_TWO, 3, EL_CHANGE_WORKER_KILLED,
                        "catching-"},
    [EL_CRASH_LEARNER] = {"crash-learner", CATCH_UP, 2, EL_CHANGE_WORKER_KILLED, "catching-"},
    [EL_CRASH_SAVE] = {"crash-save", CRASH | EL_NEEDS_SAVES, 2, EL_CHANGE_WORKER_KILLED, "save-"},
    [EL_DAMAGE_CHECKPOINT] = {"damage-checkpoint", WIPE | EL_NEEDS_SAVES, 1, EL_CHANGE_NONE, NULL},
    [EL_DISK_FULL] = {"disk-full", EL_AT_WORKER | EL_LASTS | EL_NEEDS_SAVES, 1, EL_CHANGE_NONE,
                      NULL},
    [EL_FREEZE_STORE] = {"freeze-store", EL_AT_STORE | EL_LASTS | EL_NEEDS_SAVES, 1, EL_CHANGE_NONE,
                         NULL},
    [EL_NO_MEMORY] = {"no-memory", EL_AT_WORKER | EL_LASTS | EL_NEEDS_SAVES, 1, EL_CHANGE_NONE,
                      NULL},
    [EL_BLOCK_OUTPUT] = {"block-output", EL_LASTS, 2, EL_CHANGE_NONE, NULL},
    [EL_POISON_BATCH] = {"poison-batch", CRASH, 2, EL_CHANGE_WORKER_KILLED, NULL},
    [EL_NAN_DEVICE] = {"nan-device", FAULTY | EL_STOPS_STEPS, 2, EL_CHANGE_WORKER_FAILED, NULL},
    [EL_WRONG_DEVICE] = {"wrong-device", FAULTY | EL_STOPS_STEPS, 3, EL_CHANGE_WORKER_FAILED, NULL},
    [EL_WRONG_NEWCOMER] = {"wrong-newcomer", FAULTY, 3, EL_CHANGE_WORKER_FAILED, NULL},
    [EL_FLAP_NODE] = {"flap-node", EL_AT_WORKER | EL_LETHAL | EL_SICKENS, 2,
                      EL_CHANGE_WORKER_FAILED, NULL},
    [EL_ETCD_KILL_LEADER] = {"etcd-kill-leader", EL_AT_ETCD | EL_LASTS, 1, EL_CHANGE_NONE, NULL},
    [EL_ETCD_PAUSE] = {"etcd-pause", EL_AT_ETCD | EL_LASTS, 1, EL_CHANGE_NONE, NULL},
    [EL_ETCD_RESTART_EMPTY] = {"etcd-restart-empty", EL_AT_ETCD, 1, EL_CHANGE_NONE, NULL},
    [EL_CUT_PEERS] = {"cut-peers", CUT, 3, EL_CHANGE_CUT_OFF, NULL},
    [EL_CUT_ETCD] = {"cut-etcd", EL_CUTS | EL_LASTS | EL_SICKENS, 2, EL_CHANGE_LEASE_EXPIRED, NULL},
    [EL_CUT_BOTH] = {"cut-both", CUT, 2, EL_CHANGE_SILENT, NULL},
    [EL_CUT_ONE_WAY] = {"cut-one-way", CUT, 3, EL_CHANGE_CUT_OFF, NULL},
    [EL_CUT_LINK] = {"cut-link", CUT | EL_AT_TWO, 3, EL_CHANGE_CUT_OFF, NULL},
};

const el_fault_class *el_fault_class_of(el_fault_kind kind)
{
    return &CLASSES[kind];
}

const char *el_fault_name(el_fault_kind kind)
{
    return CLASSES[kind].name;
}

bool el_fault_is(el_fault_kind kind, unsigned traits)
{
    return (CLASSES[kind].traits & traits) == traits;
}

bool el_fault_strikes_one_node(el_fault_kind kind)
{
    return !(CLASSES[kind].traits & (EL_AT_ALL | EL_AT_ETCD | EL_AT_STORE));
}

/* A node in quarantine keeps its seat while the minimum needs it, and a joiner catches up only with
 * a group that trains without it. */
size_t el_fault_least_nodes(el_fault_kind kind, int64_t min_nodes)
{
    bool does_without_one = kind == EL_FLAP_NODE || el_fault_is(kind, EL_IN_CATCH_UP);
    return EL_MAX(CLASSES[kind].least_nodes, does_without_one ? (size_t)min_nodes + 1 : 0);
}

bool el_fault_removes_node(el_fault_kind kind)
{
    return kind == EL_KILL_NODE || kind == EL_DRAIN;
}

bool el_fault_has_point(el_fault_kind kind, el_point point)
{
    if (point == EL_POINT_VOTE_HALF_TOLD) return kind == EL_CRASH_STEP;
    if (point == EL_POINT_SUMS_RESENT) return kind == EL_CRASH_EXCHANGE;
    if (point == EL_POINT_REPLAYING) return kind == EL_CRASH_LEARNER;
    const char *prefix = CLASSES[kind].point_prefix;
    return prefix && el_starts_with(el_point_name(point), prefix);
}

el_status el_fault_kind_parse(const char *name, el_fault_kind *out, el_error *err)
{
    el_suggestion suggestion = {.typed = name};
    char known[768] = "";
    for (size_t kind = 0; kind < EL_FAULT_KINDS; kind++) {
        if (el_same(name, CLASSES[kind].name)) {
            *out = (el_fault_kind)kind;
            return EL_OK;
        }
        el_suggestion_offer(&suggestion, CLASSES[kind].name);
        el_append(known, sizeof known, "%s%s", kind ? ", " : "", CLASSES[kind].name);
    }
    if (!*name) return el_fail(err, EL_INVALID, "a name is missing; the faults are %s", known);
    return el_fail(err, EL_INVALID, "unknown fault \"%s\"; did you mean %s? The faults are %s",
                   name, suggestion.best, known);
}

el_status el_fault_point_parse(el_fault_kind kind, const char *name, el_point *out, el_error *err)
{
    el_suggestion suggestion = {.typed = name};
    char known[256] = "";
    for (el_point point = 0; point < EL_POINT_COUNT; point++) {
        if (!el_fault_has_point(kind, point)) continue;
        if (el_same(name, el_point_name(point))) {
            *out = point;
            return EL_OK;
        }
        el_suggestion_offer(&suggestion, el_point_name(point));
        el_append(known, sizeof known, "%s%s", *known ? ", " : "", el_point_name(point));
    }
    if (!*known) return el_fail(err, EL_INVALID, "%s takes no point", el_fault_name(kind));
    return el_fail(err, EL_INVALID, "%s has no point \"%s\"; did you mean %s? Its points are %s",
                   el_fault_name(kind), name, suggestion.best, known);
}

/* Ends the text at the mark, and returns what followed it, or NULL. */
static char *split_off(char *text, char mark)
{
    char *found = strchr(text, mark);
    if (found) *found++ = '\0';
    return found;
}

static el_status add_item(el_fault_set *set, char *item, el_error *err)
{
    const char *rarity = split_off(item, '/');
    const char *point = split_off(item, '@');
    if (el_same(item, "all")) {
        if (rarity || point)
            return el_fail(err, EL_INVALID,
                           "all takes no suffix; give it to one kind, as in all,cut-etcd/2");
        for (size_t kind = 0; kind < EL_FAULT_KINDS; kind++) {
            set->optional[kind] |= !set->has[kind];
            set->has[kind] = true;
        }
        return EL_OK;
    }
    el_fault_kind kind;
    EL_TRY(el_fault_kind_parse(item, &kind, err));
    if (point && set->has_point[kind])
        return el_fail(err, EL_INVALID, "%s takes one point; for several, write a --scenario",
                       item);
    if (point) EL_TRY(el_fault_point_parse(kind, point, &set->point[kind], err));
    if (rarity && (!el_parse_integer(rarity, &set->rarity[kind]) || set->rarity[kind] < 1 ||
                   set->rarity[kind] > RARITY_LIMIT))
        return el_fail(err, EL_INVALID, "%s/%s: the number of rounds must be from 1 to %d", item,
                       rarity, RARITY_LIMIT);
    /* To make a kind of "all" rare is not to insist on it. */
    if (!rarity) set->optional[kind] = false;
    set->has[kind] = true;
    set->has_point[kind] |= point != NULL;
    return EL_OK;
}

el_status el_fault_set_parse(const char *list, el_fault_set *out, el_error *err)
{
    el_fault_set set = {0};
    do {
        size_t length = strcspn(list, ",");
        char item[64];
        el_format(item, sizeof item, "%.*s", (int)length, list);
        EL_TRY(add_item(&set, item, err));
        list += length;
    } while (*list++ == ',');
    *out = set;
    return EL_OK;
}

bool el_fault_left_no_holder(const el_fault *fault)
{
    if (fault->kind == EL_FLIP) return fault->world == 2;
    if (fault->kind == EL_POISON_BATCH) return fault->world == 2 && fault->peer_worker;
    if (!el_fault_is(fault->kind, EL_LETHAL)) return false;
    if (el_fault_is(fault->kind, EL_AT_WORKER)) return fault->world == 1;
    return el_fault_is(fault->kind, EL_AT_ALL) || fault->nodes_before == 1;
}

bool el_fault_names_worker(const el_fault *fault, pid_t worker)
{
    for (size_t i = 0; i < fault->misses; i++)
        if (worker == fault->missed_workers[i]) return true;
    return worker == fault->worker || worker == fault->peer_worker;
}

size_t el_fault_ended_workers(const el_fault *fault, size_t node)
{
    if (!el_fault_is(fault->kind, EL_AT_WORKER | EL_LETHAL)) return 0;
    return (size_t)(fault->node == node && fault->worker && !fault->pending) +
           (fault->peer_worker && fault->peer == node ? 1 + fault->misses : 0);
}
