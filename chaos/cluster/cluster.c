#include "chaos/cluster/cluster.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "chaos/cluster/run_folder.h"
#include "chaos/cluster/stall_timer.h"
#include "common/base/log.h"
#include "common/base/text.h"

static el_status start_etcd(el_cluster *cluster, el_children *children, el_error *err)
{
    const el_chaos_settings *settings = cluster->settings;
    EL_TRY(el_ensemble_init(&cluster->etcd, settings->work_dir,
                            cluster->network ? EL_BRIDGE_ADDRESS : "127.0.0.1",
                            (size_t)settings->etcd_members, err));
    EL_TRY(el_ensemble_start(&cluster->etcd, err));
    el_stall_timer stall_timer = el_stall_timer_start("etcd's start", settings->stall_seconds);
    while (!el_ensemble_leader(&cluster->etcd)) {
        EL_TRY(el_children_wait(children, INFINITY, err));
        EL_TRY(el_cluster_update(cluster, err));
        EL_TRY(el_stall_timer_check(&stall_timer, NULL, err));
    }
    return EL_OK;
}

/* NVIDIA does not support two ranks on one GPU, but they work if they seem to be on two hosts. */
static el_words nccl_variables(const char *host_id)
{
    el_words variables = {0};
    const char *const all[] = {host_id, "NCCL_NET=Socket", "NCCL_P2P_DISABLE=1",
                               "NCCL_SHM_DISABLE=1"};
    for (size_t i = 0; i < EL_COUNT(all); i++)
        el_words_add(&variables, all[i]);
    return variables;
}

/* The lowest that has no agent. A host outlives its agent, as a machine does. */
static size_t unused_host(const el_cluster *cluster)
{
    for (size_t host = 0;; host++) {
        bool taken = false;
        for (size_t node = 0; node < cluster->agent_count; node++)
            taken |= cluster->agents[node].pid && cluster->agents[node].host == host;
        if (!taken) return host;
    }
}

static el_status spawn_with_log(const el_cluster *cluster, const char *name,
                                el_spawn_options options, el_agent_process *agent, el_error *err)
{
    el_path log, fifo;
    EL_TRY(el_chaos_log_path(&log, cluster->settings->work_dir, name, err));
    EL_TRY(el_path_format(&fifo, err, "%s.pipe", log.text));
    bool piped = cluster->settings->faults.has[EL_BLOCK_OUTPUT];
    if (piped) EL_TRY(el_console_pipe_open(&agent->console, fifo.text, log.text, err));
    options.output_path = piped ? fifo.text : log.text;
    agent->host = cluster->network ? unused_host(cluster) : 0;
    EL_TRY(cluster->network
               ? el_namespaces_spawn(cluster->network, agent->host, &options, &agent->pid, err)
               : el_spawn(&options, &agent->pid, err));
    return piped ? el_remove_tree(fifo.text, err) : EL_OK;
}

static el_status spawn_agent(const el_cluster *cluster, const char *name, bool may_survive,
                             el_agent_process *agent, el_error *err)
{
    const el_chaos_settings *settings = cluster->settings;
    el_path program;
    EL_TRY(el_sibling_program(&program, "elastic-agent", err));
    char nodes[48];
    el_format(nodes, sizeof nodes, "%" PRId64 ":%" PRId64, settings->nodes.min,
              settings->nodes.max);
    char workers[24];
    el_format(workers, sizeof workers, "%" PRId64, settings->workers_per_node);
    char threads[24];
    el_format(threads, sizeof threads, "%" PRId64, settings->threads);
    char heartbeat[32];
    el_format(heartbeat, sizeof heartbeat, "%g", settings->heartbeat_seconds);
    char hang[32];
    el_format(hang, sizeof hang, "%g", settings->hang_seconds);

    el_words argv = {0};
    el_words_add(&argv, program.text);
    el_words_add_option(&argv, "--etcd", cluster->etcd.urls);
    el_words_add_option(&argv, "--job-id", "chaos");
    el_words_add_option(&argv, "--node-id", name);
    el_words_add_option(&argv, "--work-dir", settings->work_dir);
    el_words_add_option(&argv, "--nodes", nodes);
    el_words_add_option(&argv, "--nproc-per-node", workers);
    el_words_add_option(&argv, "--threads", threads);
    if (settings->heartbeat_seconds > 0)
        el_words_add_option(&argv, "--heartbeat-timeout", heartbeat);
    if (settings->hang_seconds > 0) el_words_add_option(&argv, "--hang-timeout", hang);
    if (may_survive) el_words_add_option(&argv, "--quarantine", "0");
    el_chaos_add_job(settings, &argv);
    char host_id[64];
    el_format(host_id, sizeof host_id, "NCCL_HOSTID=%s", name);
    el_words variables = settings->force_nccl ? nccl_variables(host_id) : (el_words){0};
    el_path fault_dir;
    EL_TRY(el_path_format(&fault_dir, err, EL_FAULT_DIR_VARIABLE "=%s", cluster->fault_dir.text));
    el_words_add(&variables, fault_dir.text);
    el_spawn_options options = {
        .argv = &argv, .arguments = settings->program.arguments, .variables = &variables};
    return spawn_with_log(cluster, name, options, agent, err);
}

static el_status start_agent(el_cluster *cluster, el_agent_process agent, bool may_survive,
                             el_error *err)
{
    el_agent_process *agents =
        reallocarray(cluster->agents, cluster->agent_count + 1, sizeof *agents);
    if (!agents) return el_fail_nomem(err, "starting an agent");
    cluster->agents = agents;
    char name[EL_NODE_NAME_BYTES];
    el_format(name, sizeof name, "node-%zu", agent.number);
    if (agent.life > 1) el_append(name, sizeof name, "-%zu", agent.life);
    EL_TRY(el_trace_add_node(cluster->trace, name, err));
    el_agent_process *added = &agents[cluster->agent_count++];
    *added = agent;
    added->tail.fd = added->console.fd = added->console.log_fd = -1;
    return spawn_agent(cluster, name, may_survive, added, err);
}

el_status el_cluster_start_agents(el_cluster *cluster, size_t count, el_error *err)
{
    bool seeks_survivor = cluster->settings->survivor && !cluster->has_survivor;
    for (size_t i = 0; i < count; i++) {
        el_agent_process agent = {.number = ++cluster->last_number, .life = 1};
        EL_TRY(start_agent(cluster, agent, seeks_survivor && i + 1 == count, err));
    }
    return EL_OK;
}

el_status el_cluster_replace_agent(el_cluster *cluster, size_t node, el_error *err)
{
    const el_agent_process *old = &cluster->agents[node];
    EL_ASSERT(old->pid > 1);
    cluster->trace->nodes[node].killed = cluster->trace->nodes[node].drained = true;
    if (kill(old->pid, SIGTERM) != 0)
        return el_fail_errno(err, EL_IO, "cannot signal process %d", old->pid);
    return start_agent(cluster, (el_agent_process){.number = old->number, .life = old->life + 1},
                       false, err);
}

size_t el_cluster_node_numbered(const el_cluster *cluster, size_t number)
{
    EL_ASSERT(number >= 1 && number <= cluster->last_number);
    size_t node = cluster->agent_count - 1;
    while (cluster->agents[node].number != number)
        node--;
    return node;
}

size_t el_cluster_choose_survivor(el_cluster *cluster)
{
    cluster->has_survivor = true;
    return el_cluster_node_numbered(cluster, cluster->last_number);
}

/* This may come with every step, so unlike el_replace_file it does not wait for the disk. */
el_status el_cluster_set_gate(const el_cluster *cluster, int64_t last_step, el_error *err)
{
    el_path path;
    EL_TRY(el_path_join(&path, cluster->fault_dir.text, EL_GATE_FILE, err));
    el_path draft;
    EL_TRY(el_path_format(&draft, err, "%s.new", path.text));
    FILE *file = fopen(draft.text, "we");
    bool written = file && fprintf(file, "%" PRId64, last_step) > 0;
    if (file && fclose(file) != 0) written = false;
    if (written && rename(draft.text, path.text) == 0) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot write %s", path.text);
}

static el_status prepare(el_cluster *cluster, el_error *err)
{
    const el_chaos_settings *settings = cluster->settings;
    EL_TRY(el_path_join(&cluster->fault_dir, settings->work_dir, "armed", err));
    EL_TRY(el_make_folder(cluster->fault_dir.text, err));
    EL_TRY(el_cluster_set_gate(cluster, 0, err));
    /* The workers inherit this, so a write past their limit fails and does not kill them. */
    if (settings->faults.has[EL_DISK_FULL] && signal(SIGXFSZ, SIG_IGN) == SIG_ERR)
        return el_fail_errno(err, EL_IO, "cannot ignore SIGXFSZ");
    if (!el_chaos_wants_network(settings)) return EL_OK;
    el_path log;
    EL_TRY(el_chaos_log_path(&log, settings->work_dir, "network", err));
    return el_namespaces_create(log.text, &cluster->network, err);
}

el_status el_cluster_create(const el_chaos_settings *settings, el_children *children,
                            el_trace *trace, el_cluster **out, el_error *err)
{
    el_cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster) return el_fail_nomem(err, "starting the cluster");
    cluster->settings = settings;
    cluster->trace = trace;
    el_status status = prepare(cluster, err);
    if (status == EL_OK) status = start_etcd(cluster, children, err);
    if (status == EL_OK)
        status = el_cluster_start_agents(cluster, (size_t)settings->start_nodes, err);
    if (status != EL_OK) {
        el_cluster_destroy(cluster);
        return status;
    }
    *out = cluster;
    return EL_OK;
}

void el_cluster_destroy(el_cluster *cluster)
{
    if (!cluster) return;
    for (size_t node = 0; node < cluster->agent_count; node++) {
        if (cluster->agents[node].pid) el_kill_and_reap(cluster->agents[node].pid);
        el_event_tail_deinit(&cluster->agents[node].tail);
        el_console_pipe_close(&cluster->agents[node].console);
    }
    /* etcd reserves over 100 MB for its log, and none of that is of use afterwards. */
    el_error err;
    if (el_ensemble_wipe(&cluster->etcd, &err) != EL_OK) el_warn("%s", err.message);
    if (*cluster->fault_dir.text && el_remove_tree(cluster->fault_dir.text, &err) != EL_OK)
        el_warn("%s", err.message);
    el_namespaces_destroy(cluster->network);
    free(cluster->agents);
    free(cluster);
}

static el_status read_events(el_cluster *cluster, size_t node, el_error *err)
{
    el_console_pipe_drain(&cluster->agents[node].console);
    return el_event_tail_read(&cluster->agents[node].tail, cluster->settings->work_dir,
                              cluster->trace, node, err);
}

static el_status note_agent_exit(el_cluster *cluster, size_t node, int wait_status, el_error *err)
{
    el_trace_node *record = &cluster->trace->nodes[node];
    record->exited = true;
    record->wait_status = wait_status;
    cluster->agents[node].pid = 0;
    EL_TRY(read_events(cluster, node, err));
    el_event_tail_deinit(&cluster->agents[node].tail);
    el_console_pipe_close(&cluster->agents[node].console);
    if (!el_trace_node_has_failed(record)) return EL_OK;
    return el_chaos_fail_for_exit(cluster->settings->work_dir, record->name, wait_status, err);
}

static el_status note_exit(el_cluster *cluster, pid_t pid, int wait_status, el_error *err)
{
    for (size_t i = 0; i < cluster->etcd.count; i++) {
        el_ensemble_member *member = &cluster->etcd.members[i];
        if (member->pid != pid) continue;
        member->pid = 0;
        return el_chaos_fail_for_exit(cluster->settings->work_dir, member->name, wait_status, err);
    }
    for (size_t node = 0; node < cluster->agent_count; node++)
        if (cluster->agents[node].pid == pid)
            return note_agent_exit(cluster, node, wait_status, err);
    return EL_OK; /* the worker of a killed agent */
}

el_status el_cluster_update(el_cluster *cluster, el_error *err)
{
    for (size_t node = 0; node < cluster->agent_count; node++)
        if (cluster->agents[node].pid) EL_TRY(read_events(cluster, node, err));
    int wait_status;
    for (pid_t pid; (pid = el_children_collect(&wait_status));)
        EL_TRY(note_exit(cluster, pid, wait_status, err));
    return EL_OK;
}

el_status el_cluster_find_worker(const el_cluster *cluster, size_t node, size_t local_rank,
                                 pid_t *out, el_error *err)
{
    pid_t pid = el_trace_worker(cluster->trace, node, local_rank);
    if (!el_is_child_of(pid, cluster->agents[node].pid))
        return el_fail(err, EL_IO, "worker %zu of %s (process %d) is gone, though nobody killed it",
                       local_rank, cluster->trace->nodes[node].name, pid);
    *out = pid;
    return EL_OK;
}
