/* How many workers there are, where their output goes, and which signals they get. */
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "agent/torchrun/torchrun.h"
#include "common/base/machine.h"
#include "common/base/process.h"
#include "common/base/text.h"

/* The script's own PyTorch knows which devices it can use, and the agent never touches CUDA. The
 * count comes back in the exit code, above those with which Python fails. */
enum { COUNT_BASE = 100 };
static const char COUNT_DEVICES[] =
    "import os, sys, torch\n"
    "kind = getattr(torch, sys.argv[1], torch.cuda)\n"
    "os._exit(100 + min(kind.device_count() if kind.is_available() else 0, 100))";

static el_status count_devices(const char *kind, int64_t *out, el_error *err)
{
    el_words argv = {0};
    el_words_add(&argv, el_python());
    el_words_add_option(&argv, "-c", COUNT_DEVICES);
    el_words_add(&argv, el_same(kind, "auto") ? "accelerator" : kind);
    pid_t pid;
    el_status status = el_spawn(&(el_spawn_options){.argv = &argv}, &pid, err);
    *out = status == EL_OK ? el_exit_code_of(el_wait_for_exit(pid)) - COUNT_BASE : -1;
    if (*out < 0 || *out > COUNT_BASE)
        return el_fail(err, EL_INVALID, "%s cannot count the devices with PyTorch; give a number",
                       el_python());
    if (*out > 0 || el_same(kind, "auto")) return EL_OK;
    return el_fail(err, EL_INVALID, "PyTorch finds no %s device", kind);
}

static el_status count_workers(const char *text, el_agent_options *o, el_error *err)
{
    bool is_script = o->script.program.path;
    bool is_gpu = el_same(text, "gpu");
    if (!is_script && (is_gpu || el_same(text, "auto"))) {
        if (is_gpu && !o->device) o->device = "cuda";
        return EL_OK;
    }
    if (is_script && (is_gpu || el_same(text, "auto") || el_same(text, "xpu")))
        EL_TRY(count_devices(is_gpu ? "cuda" : text, &o->worker_count, err));
    else if (!el_same(text, "cpu") &&
             !(el_parse_integer(text, &o->worker_count) && o->worker_count > 0))
        return el_fail(err, EL_INVALID,
                       "expected a whole number from 1 to %d, auto, gpu or cpu, not \"%s\"",
                       EL_WORKER_LIMIT, text);
    if (o->worker_count == 0) o->worker_count = (int64_t)el_usable_cores();
    if (o->worker_count <= EL_WORKER_LIMIT) return EL_OK;
    return el_fail(err, EL_INVALID, "a node has at most %d workers, not %" PRId64, EL_WORKER_LIMIT,
                   o->worker_count);
}

/* Reads a number and moves past it and any spaces; -1 if there is none. */
static long take_number(const char **text)
{
    char *end;
    long number = strtol(*text, &end, 10);
    if (end == *text) return -1;
    *text = end + strspn(end, " ");
    return number;
}

static uint64_t bit_of(long local_rank)
{
    return local_rank < EL_WORKER_LIMIT ? UINT64_C(1) << local_rank : 0;
}

static el_status parse_streams(const char *option, const char *text, uint64_t out[EL_STREAMS],
                               el_error *err)
{
    out[EL_STDOUT] = out[EL_STDERR] = 0;
    bool by_rank = text && strchr(text, ':');
    for (const char *next = text; next; next = *next ? next + 1 : NULL) {
        long rank = by_rank ? take_number(&next) : 0;
        bool paired = !by_rank || (*next == ':' && next++);
        long streams = take_number(&next);
        if (rank < 0 || !paired || streams < 0 || streams > 3 ||
            (*next && !(by_rank && *next == ',')))
            return el_fail(err, EL_INVALID,
                           "%s: expected 0 to 3, or a list such as 0:1,1:2, not \"%s\"", option,
                           text);
        for (size_t stream = 0; stream < EL_STREAMS; stream++)
            if (streams & (1 << stream)) out[stream] |= by_rank ? bit_of(rank) : UINT64_MAX;
    }
    return EL_OK;
}

static el_status parse_filter(const char *text, uint64_t *hidden, el_error *err)
{
    *hidden = text ? UINT64_MAX : 0;
    for (const char *next = text; next; next = *next ? next + 1 : NULL) {
        long rank = take_number(&next);
        if (rank < 0 || (*next && *next != ','))
            return el_fail(err, EL_INVALID,
                           "--local-ranks-filter: expected a list such as 0,1, not \"%s\"", text);
        *hidden &= ~bit_of(rank);
    }
    return EL_OK;
}

static el_status choose_output(const el_torchrun_options *g, el_agent_options *o, el_error *err)
{
    el_script_options *script = &o->script;
    uint64_t redirected[EL_STREAMS];
    uint64_t teed[EL_STREAMS];
    EL_TRY(parse_streams("--redirects", g->redirects, redirected, err));
    EL_TRY(parse_streams("--tee", g->tee, teed, err));
    bool needs_files = o->hang_timeout_s > 0;
    for (size_t i = 0; i < EL_STREAMS; i++) {
        script->streams[i].redirected = redirected[i] | teed[i];
        script->streams[i].teed = teed[i];
        needs_files |= script->streams[i].redirected != 0;
        if (script->streams[i].duplicate_filters && !teed[i])
            return el_fail(err, EL_INVALID, "--duplicate-%s-filters needs a --tee of that stream",
                           i == EL_STDOUT ? "stdout" : "stderr");
    }
    if (needs_files && script->log_dir && el_same(script->log_dir, "/dev/null"))
        return el_fail(err, EL_INVALID,
                       "--redirects, --tee and --hang-timeout need a real --log-dir");
    return parse_filter(g->local_ranks_filter, &script->hidden, err);
}

/* 0 if there is none that can be handled. */
static int find_signal(const char *name, size_t length)
{
    for (int number = 1; number < SIGRTMIN; number++) {
        const char *known = sigabbrev_np(number);
        char full[24];
        if (known && el_format(full, sizeof full, "SIG%s", known) && strlen(full) == length &&
            strncmp(full, name, length) == 0)
            return number == SIGKILL || number == SIGSTOP || number == SIGCHLD ? 0 : number;
    }
    return 0;
}

static el_status choose_signals(el_agent_options *o, el_error *err)
{
    const char *names = o->script.signal_names;
    if (!names) names = "SIGTERM,SIGINT,SIGHUP,SIGUSR1";
    o->signals[o->signal_count++] = SIGCHLD;
    if (o->script.program.path && !o->script.signal_names) o->signals[o->signal_count++] = SIGQUIT;
    for (const char *next = names; *(next += strspn(next, ", "));) {
        size_t length = strcspn(next, ", ");
        int number = find_signal(next, length);
        if (number == 0 || o->signal_count == EL_COUNT(o->signals))
            return el_fail(err, EL_INVALID, "--signals-to-handle: cannot handle %.*s", (int)length,
                           next);
        o->signals[o->signal_count++] = number;
        next += length;
    }
    return EL_OK;
}

static const char *find_script_option(const el_torchrun_options *g, const el_script_options *script)
{
    if (g->redirects || g->tee) return g->tee ? "--tee" : "--redirects";
    if (g->local_ranks_filter) return "--local-ranks-filter";
    if (script->log_dir || script->role) return script->role ? "--role" : "--log-dir";
    return script->virtual_local_rank ? "--virtual-local-rank" : NULL;
}

el_status el_torchrun_workers(const el_torchrun_options *g, el_agent_options *o, el_error *err)
{
    const char *unfit = o->script.program.path ? NULL : find_script_option(g, &o->script);
    if (unfit) return el_fail(err, EL_INVALID, "%s is for scripts, not job files", unfit);
    EL_TRY(choose_output(g, o, err));
    EL_TRY(choose_signals(o, err));
    if (o->script.program.path && !g->nproc_per_node) o->worker_count = 1;
    if (!g->nproc_per_node || count_workers(g->nproc_per_node, o, err) == EL_OK) return EL_OK;
    el_error_prefix(err, "--nproc-per-node");
    return EL_INVALID;
}
