#include "chaos/cluster/namespaces.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "chaos/trace/trace.h"
#include "common/base/text.h"

/* All nodes can be replaced while the old ones have yet to be collected. */
enum { HOST_LIMIT = 2 * EL_TRACE_NODE_LIMIT, HOSTS_PER_BYTE = 250, ADDRESS_BYTES = 24 };

struct el_namespaces {
    el_path log;
    int hub;
    int hosts[HOST_LIMIT];
    size_t host_count;
};

static void address_of(size_t host, char out[ADDRESS_BYTES])
{
    el_format(out, ADDRESS_BYTES, "10.77.%zu.%zu", 1 + host / HOSTS_PER_BYTE,
              1 + host % HOSTS_PER_BYTE);
}

static el_status spawn_in(const el_namespaces *network, int space, const el_spawn_options *options,
                          pid_t *out, el_error *err)
{
    if (setns(space, CLONE_NEWNET) != 0)
        return el_fail_errno(err, EL_IO, "cannot enter a network namespace");
    el_status status = el_spawn(options, out, err);
    if (setns(network->hub, CLONE_NEWNET) != 0)
        return el_fail_errno(err, EL_IO, "cannot leave a network namespace");
    return status;
}

/* Runs a command whose words are separated by spaces. `passed_fd` is 0 for none. */
static EL_PRINTF(5) el_status command(const el_namespaces *network, int space, int passed_fd,
                                      el_error *err, const char *format, ...)
{
    char line[512];
    va_list args;
    va_start(args, format);
    EL_ASSERT(el_vformat(line, sizeof line, format, args));
    va_end(args);
    char words[sizeof line];
    el_copy(words, sizeof words, line);
    el_words argv = {0};
    for (char *rest = words; rest;)
        el_words_add(&argv, strsep(&rest, " "));
    /* An ordinary user's PATH often lacks this folder. */
    el_path program;
    EL_TRY(el_path_join(&program, "/usr/sbin", words, err));
    el_spawn_options options = {.argv = &argv,
                                .program = el_exists(program.text) ? program.text : NULL,
                                .output_path = network->log.text,
                                .passed_fd = passed_fd};
    pid_t pid;
    EL_TRY(spawn_in(network, space, &options, &pid, err));
    int wait_status = el_wait_for_exit(pid);
    if (wait_status == 0) return EL_OK;
    char ending[128];
    el_describe_exit(ending, sizeof ending, wait_status);
    return el_fail(err, EL_IO, "\"%s\" %s", line, ending);
}

static el_status write_setting(const char *path, const char *text, el_error *err)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    el_status status = EL_OK;
    if (fd < 0 || !el_write_all(fd, text, strlen(text)))
        status = el_fail_errno(err, EL_IO, "cannot write %s", path);
    el_close(&fd);
    return status;
}

/* Only root keeps its capabilities when it starts a program, so that is who we become in there. */
static el_status become_root(el_error *err)
{
    char user[32];
    char group[32];
    el_format(user, sizeof user, "0 %u 1", geteuid());
    el_format(group, sizeof group, "0 %u 1", getegid());
    if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0)
        return el_fail_errno(err, EL_IO,
                             "making a network namespace needs root or a user namespace");
    EL_TRY(write_setting("/proc/self/setgroups", "deny", err));
    EL_TRY(write_setting("/proc/self/gid_map", group, err));
    return write_setting("/proc/self/uid_map", user, err);
}

static el_status open_own_space(int *out, el_error *err)
{
    *out = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
    return *out >= 0 ? EL_OK : el_fail_errno(err, EL_IO, "cannot open /proc/self/ns/net");
}

static el_status make_hub(el_namespaces *network, el_error *err)
{
    if (unshare(CLONE_NEWNET) != 0) EL_TRY(become_root(err));
    EL_TRY(open_own_space(&network->hub, err));
    EL_TRY(command(network, network->hub, 0, err, "ip link set lo up"));
    /* Without an address of its own, a bridge changes it whenever a host is added. */
    EL_TRY(command(network, network->hub, 0, err,
                   "ip link add name hub address 02:00:00:00:00:01 up type bridge"));
    return command(network, network->hub, 0, err, "ip address add %s/16 dev hub",
                   EL_BRIDGE_ADDRESS);
}

static el_status add_host(el_namespaces *network, el_error *err)
{
    size_t host = network->host_count;
    EL_ASSERT(host < HOST_LIMIT);
    if (unshare(CLONE_NEWNET) != 0)
        return el_fail_errno(err, EL_IO, "cannot make a network namespace");
    EL_TRY(open_own_space(&network->hosts[host], err));
    int space = network->hosts[network->host_count++];
    char address[ADDRESS_BYTES];
    address_of(host, address);
    EL_TRY(command(network, network->hub, space, err,
                   "ip link add name host%zu master hub up type veth peer name eth0 netns "
                   "/proc/self/fd/%d",
                   host, EL_PASSED_FD));
    EL_TRY(command(network, space, 0, err, "ip address add %s/16 dev eth0", address));
    EL_TRY(command(network, space, 0, err, "ip link set lo up"));
    return command(network, space, 0, err, "ip link set eth0 up");
}

el_status el_namespaces_create(const char *log_path, el_namespaces **out, el_error *err)
{
    el_namespaces *network = calloc(1, sizeof *network);
    if (!network) return el_fail_nomem(err, "making a network");
    network->hub = -1;
    el_status status = el_path_format(&network->log, err, "%s", log_path);
    if (status == EL_OK) status = make_hub(network, err);
    if (status != EL_OK) {
        el_namespaces_destroy(network);
        return status;
    }
    *out = network;
    return EL_OK;
}

void el_namespaces_destroy(el_namespaces *network)
{
    if (!network) return;
    for (size_t host = 0; host < network->host_count; host++)
        el_close(&network->hosts[host]);
    el_close(&network->hub);
    free(network);
}

static el_status try_namespaces(el_error *err)
{
    el_namespaces *network;
    EL_TRY(el_namespaces_create("/dev/null", &network, err));
    el_status status = add_host(network, err);
    if (status == EL_OK) status = el_namespaces_cut(network, EL_CUT_BOTH, 0, 0, err);
    el_namespaces_destroy(network);
    return status;
}

/* There is no way back from a user namespace, so a child tries. */
el_status el_namespaces_probe(el_error *err)
{
    el_error *outcome =
        mmap(NULL, sizeof *outcome, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED) return el_fail_nomem(err, "trying out a network");
    el_error_set(outcome, EL_IO, "the process that tried to make a network died");
    pid_t pid = fork();
    if (pid == 0) _exit(try_namespaces(outcome) != EL_OK);
    el_status status = EL_OK;
    if (pid < 0)
        status = el_fail_errno(err, EL_IO, "cannot try out a network");
    else if (el_wait_for_exit(pid) != 0)
        status = el_fail(err, EL_IO, "%s", outcome->message);
    munmap(outcome, sizeof *outcome);
    return status;
}

el_status el_namespaces_spawn(el_namespaces *network, size_t host, const el_spawn_options *options,
                              pid_t *out, el_error *err)
{
    EL_ASSERT(host <= network->host_count);
    if (host == network->host_count) EL_TRY(add_host(network, err));
    return spawn_in(network, network->hosts[host], options, out, err);
}

el_status el_namespaces_cut(el_namespaces *network, el_fault_kind kind, size_t host, size_t peer,
                            el_error *err)
{
    char others[ADDRESS_BYTES] = "!= " EL_BRIDGE_ADDRESS;
    if (kind == EL_CUT_ETCD) el_copy(others, sizeof others, EL_BRIDGE_ADDRESS);
    if (kind == EL_CUT_BOTH) el_copy(others, sizeof others, "10.77.0.0/16");
    if (kind == EL_CUT_LINK) address_of(peer, others);
    return command(network, network->hosts[host], 0, err,
                   "nft table ip cut { "
                   "chain heard { type filter hook input priority 0 ; "
                   "iifname eth0 ip saddr %s drop ; } ; "
                   "chain said { type filter hook postrouting priority 0 ; "
                   "oifname eth0 ip daddr %s %s ; } ; }",
                   others, others, kind == EL_CUT_ONE_WAY ? "accept" : "drop");
}

el_status el_namespaces_reconnect(el_namespaces *network, size_t host, el_error *err)
{
    return command(network, network->hosts[host], 0, err, "nft delete table ip cut");
}
