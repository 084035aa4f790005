#include "agent/work_folder.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/run_record.h"
#include "common/base/log.h"
#include "common/base/text.h"

enum { UPKEEP_MS = 1000, LATE_MS = 5000, LEAST_RELEASE_MS = 1000 };

/* torchrun writes nothing in the current folder, so its users' may be read-only. */
el_status el_work_folder_choose(el_agent_options *options, el_error *err)
{
    el_script_options *script = &options->script;
    el_path probe;
    if (script->work_dir_given || script->in_place_option ||
        (el_workdir_lock_path(&probe, options->work_dir.text, "", err) == EL_OK &&
         access(probe.text, W_OK) == 0))
        return EL_OK;
    const char *base = getenv("TMPDIR");
    el_path own;
    EL_TRY(
        el_path_format(&own, err, "%s/elastic-train-%u", base && *base ? base : "/tmp", getuid()));
    struct stat info;
    (void)mkdir(own.text, 0700);
    if (lstat(own.text, &info) != 0 || !S_ISDIR(info.st_mode) || info.st_uid != getuid())
        return el_fail(err, EL_INVALID, "cannot write in %s, or in %s; give a --work-dir",
                       options->work_dir.text, own.text);
    script->work_dir_is_temporary = true;
    el_path usual = options->work_dir;
    EL_TRY(el_path_join(&options->work_dir, own.text, el_path_name(usual.text), err));
    return el_path_resolve(&options->real_work_dir, options->work_dir.text, err);
}

void el_work_folder_init(el_work_folder *folder, const el_agent_options *options)
{
    *folder = (el_work_folder){
        .options = options,
        .claim = {.fresh = options->fresh ? EL_FRESH_ASKED : EL_FRESH_NO, .lock = -1},
        .upkeep = {.uses_secret = !options->has_secret, .lock = -1}};
}

static void describe_self(el_claimant *who, const el_agent_options *options, el_token run)
{
    *who = (el_claimant){.work_dir = options->work_dir,
                         .run = run,
                         .was_given_fresh = options->fresh,
                         .command_hash = options->command_hash};
    el_copy(who->job_id, sizeof who->job_id, options->job_id);
    if (options->etcd) {
        el_format(who->etcd_name, sizeof who->etcd_name, "the etcd at %s", options->etcd);
        return;
    }
    char host[EL_HOST_NAME_BYTES];
    el_host_name(host);
    el_format(who->etcd_name, sizeof who->etcd_name, "the private etcd of %s", host);
}

/* As el_errand_run, and tells of a long wait. */
static bool ask(el_work_folder *folder, el_errand **errand, el_errand_call call,
                uint64_t patience_ms, uint64_t now_ms)
{
    const char *work_dir = folder->options->work_dir.text;
    if (!*errand) folder->asked_ms = now_ms;
    bool done = el_errand_run(errand, call, patience_ms);
    bool is_late = !done && now_ms - folder->asked_ms >= LATE_MS;
    if (is_late && !folder->is_late)
        el_warn("the work folder %s does not answer; %s", work_dir,
                folder->run != 0 ? "this node goes on meanwhile" : "waiting for it");
    if (done && folder->is_late) el_log("the work folder %s is answering", work_dir);
    folder->is_late = is_late;
    return done;
}

static void prepare_claim(el_work_folder *folder, const el_rendezvous *rendezvous, uint64_t now_ms)
{
    const el_view *view = el_rendezvous_view(rendezvous);
    el_folder_claim *claim = &folder->claim;
    claim->record = el_run_record_of(view);
    describe_self(&claim->who, folder->options, claim->record.id);
    claim->has_company = view->node_count > 0;
    claim->is_finished = !view->ending.failed && view->ending.step >= claim->record.saved_step;
    claim->etcd_away = el_rendezvous_trouble(rendezvous);
    claim->lease_ms = (uint64_t)el_agent_options_lease_s(folder->options) * 1000;
    claim->now_ms = now_ms;
}

el_status el_work_folder_claim(el_work_folder *folder, el_rendezvous *rendezvous, uint64_t now_ms,
                               el_error *err)
{
    el_folder_claim *claim = &folder->claim;
    el_token run = el_run_record_of(el_rendezvous_view(rendezvous)).id;
    /* One errand at a time, and an earlier round of upkeep knows of no claim. */
    if (run == 0 || folder->keeping) return EL_OK;
    if (run == claim->ended_run)
        return el_run_record_start_over(folder->options, rendezvous, now_ms, err);
    if (!folder->claiming) prepare_claim(folder, rendezvous, now_ms);
    el_errand_call call = {el_folder_claim_attempt, claim, sizeof *claim};
    if (!ask(folder, &folder->claiming, call, EL_ERRAND_GLANCE_MS, now_ms)) return EL_OK;
    if (claim->claimed) {
        folder->run = folder->upkeep.noted_run = claim->who.run;
        folder->upkeep.lock = claim->lock;
    }
    if (claim->status != EL_OK) *err = claim->error;
    return claim->status;
}

bool el_work_folder_is_claimed(const el_work_folder *folder)
{
    return folder->run != 0;
}

static el_errand_call upkeep_call(el_work_folder *folder)
{
    return (el_errand_call){el_folder_upkeep_round, &folder->upkeep, sizeof folder->upkeep};
}

static void prepare_upkeep(el_work_folder *folder)
{
    describe_self(&folder->upkeep.who, folder->options, folder->run);
    folder->upkeep.is_stopped = folder->is_stopped;
}

static bool has_news(const el_work_folder *folder, const char *etcd_urls)
{
    const el_folder_upkeep *last = &folder->upkeep;
    return last->who.run != folder->run || last->is_stopped != folder->is_stopped ||
           !el_same(last->endpoint.job_id, folder->options->job_id) ||
           strncmp(last->endpoint.etcd, etcd_urls, sizeof last->endpoint.etcd - 1) != 0;
}

el_status el_work_folder_keep(el_work_folder *folder, const el_rendezvous *rendezvous,
                              const char *etcd_urls, uint64_t now_ms, el_error *err)
{
    const el_agent_options *options = folder->options;
    el_folder_upkeep *upkeep = &folder->upkeep;
    el_token run = el_run_record_of(el_rendezvous_view(rendezvous)).id;
    if (folder->run != 0 && run != 0) folder->run = run;
    if (folder->claiming || upkeep->taken.status != EL_OK) return EL_OK;
    if (!folder->keeping) {
        bool is_due = folder->run != 0 && now_ms >= folder->due_ms;
        if (!is_due && !has_news(folder, etcd_urls)) return EL_OK;
        folder->due_ms = now_ms + UPKEEP_MS;
        prepare_upkeep(folder);
        upkeep->etcd_away = el_rendezvous_trouble(rendezvous);
        el_endpoint_file_init(&upkeep->endpoint, options->job_id, etcd_urls, !options->etcd);
    }
    if (!ask(folder, &folder->keeping, upkeep_call(folder), 0, now_ms)) return EL_OK;
    if (upkeep->taken.status != EL_OK) *err = upkeep->taken;
    return upkeep->taken.status;
}

/* A private etcd ends with its job, whose agents may then simply be started again. */
void el_work_folder_remember_stop(el_work_folder *folder)
{
    folder->is_stopped = folder->options->etcd != NULL;
}

void el_work_folder_release(el_work_folder *folder, bool is_over)
{
    uint64_t patience_ms = (uint64_t)(folder->options->grace_s * 1000);
    patience_ms = EL_MIN(EL_MAX(patience_ms, LEAST_RELEASE_MS), LATE_MS);
    el_errand_abandon(&folder->claiming);
    bool answers =
        !folder->keeping || el_errand_run(&folder->keeping, upkeep_call(folder), patience_ms);
    if (answers && (folder->run != 0 || folder->is_stopped)) {
        prepare_upkeep(folder);
        folder->upkeep.is_last = true;
        folder->upkeep.is_over = is_over;
        answers = el_errand_run(&folder->keeping, upkeep_call(folder), patience_ms);
    }
    if (!answers)
        el_warn("leaving the work folder %s as it is, since it does not answer",
                folder->options->work_dir.text);
    el_errand_abandon(&folder->keeping);
}
