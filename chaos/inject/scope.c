#include "chaos/inject/scope.h"

#include <stdlib.h>

#include "chaos/cluster/namespaces.h"
#include "chaos/inject/damage.h"
#include "chaos/inject/gate.h"
#include "common/base/log.h"
#include "common/base/text.h"

/* A job saves at its end anyway. */
enum { LEAST_SAVES = 3 };
enum { LEAST_CHECKS = 5 };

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
