#include "chaos/inject/scope.h"

#include <inttypes.h>
#include <stdlib.h>

#include "chaos/cluster/namespaces.h"
#include "chaos/inject/damage.h"
#include "chaos/inject/gate.h"
#include "common/base/log.h"
#include "common/base/text.h"

/* A job saves at its end anyway. */
enum { LEAST_SAVES = 3 };
enum { LEAST_CHECKS = 5 };
/* A state of two buckets is sent at once. The limit is for a job that trains few of its weights. */
enum { LEAST_BUCKETS = 3, SMALLEST_BUCKET_BYTES = 8, LARGEST_BUCKET_BYTES = 1 << 20 };

static el_status rule_out(el_fault_set *set, el_fault_kind kind, const char *why, el_error *err)
{
    if (!set->has[kind]) return EL_OK;
    if (!set->optional[kind])
        return el_fail(err, EL_INVALID, "cannot inject %s: %s", el_fault_name(kind), why);
    el_log("leaving out %s: %s", el_fault_name(kind), why);
    set->has[kind] = false;
    return EL_OK;
}

el_status el_scope_to_machine(el_chaos_settings *settings, el_error *err)
{
    el_fault_set *set = &settings->faults;
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++) {
        size_t least = el_fault_least_nodes(kind, settings->nodes.min);
        char why[64];
        el_format(why, sizeof why, "it needs %zu nodes; raise --nodes", least);
        if (least > (size_t)settings->nodes.max) EL_TRY(rule_out(set, kind, why, err));
    }
    if (settings->etcd_members < 3)
        EL_TRY(rule_out(set, EL_ETCD_KILL_LEADER, "it needs --etcd-members 3", err));
    const char *quarantine = getenv("ELASTIC_QUARANTINE");
    double factor;
    if (quarantine && el_parse_real(quarantine, &factor) && factor == 0)
        EL_TRY(rule_out(set, EL_FLAP_NODE, "ELASTIC_QUARANTINE is 0", err));

    el_error refusal;
    if (!el_chaos_wants_network(settings) || el_namespaces_probe(&refusal) == EL_OK) return EL_OK;
    el_error_prefix(&refusal, "it needs a private network, made with ip and nft");
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++)
        if (el_fault_is(kind, EL_CUTS)) EL_TRY(rule_out(set, kind, refusal.message, err));
    return EL_OK;
}

el_status el_scope_to_job(el_chaos_settings *settings, const el_trace *reference, el_error *err)
{
    el_fault_set *set = &settings->faults;
    bool may_lack_majority = settings->nodes.min * settings->workers_per_node < 3;
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++)
        if (reference->save_count < LEAST_SAVES &&
            (el_fault_is(kind, EL_NEEDS_SAVES) || (kind == EL_FLIP && may_lack_majority)))
            EL_TRY(
                rule_out(set, kind, "the job saves too seldom; set checkpoint.every_steps", err));
    /* Whoever names it may have made the checks more frequent. */
    if (set->optional[EL_WRONG_DEVICE] &&
        reference->total_steps < (int64_t)LEAST_CHECKS * EL_USUAL_CHECK_STEPS)
        EL_TRY(
            rule_out(set, EL_WRONG_DEVICE, "the job is too short to wait for a cross-check", err));
    el_path folder;
    EL_TRY(el_path_join(&folder, settings->work_dir, "reference", err));
    if (el_damage_is_survivable(folder.text)) return EL_OK;
    return rule_out(set, EL_DAMAGE_CHECKPOINT,
                    "the job keeps no older checkpoint to fall back on; raise checkpoint.keep",
                    err);
}

/* The agents and their workers inherit it. */
static el_status set_unless_given(const char *name, uint64_t value, const char *why, el_error *err)
{
    if (getenv(name)) return EL_OK;
    char text[24];
    el_format(text, sizeof text, "%" PRIu64, value);
    el_log("setting %s=%s, so that %s", name, text, why);
    return setenv(name, text, 1) == 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot set %s", name);
}

el_status el_scope_to_weights(el_chaos_settings *settings, uint64_t weight_bytes, el_error *err)
{
    el_fault_set *set = &settings->faults;
    uint64_t bucket_bytes = EL_MIN(weight_bytes / LEAST_BUCKETS, LARGEST_BUCKET_BYTES);
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++) {
        if (!el_fault_is(kind, EL_NEEDS_BUCKETS)) continue;
        if (bucket_bytes < SMALLEST_BUCKET_BYTES)
            EL_TRY(rule_out(set, kind, "the model is too small to be sent in pieces", err));
        if (!set->has[kind]) continue;
        EL_TRY(set_unless_given("ELASTIC_BUCKET_BYTES", bucket_bytes,
                                "sums and states travel in several pieces", err));
        if (el_fault_is(kind, EL_IN_CATCH_UP))
            EL_TRY(set_unless_given("ELASTIC_JOIN_PAUSE_MS", 0,
                                    "joiners catch up whenever they can", err));
    }
    return EL_OK;
}
