/* Chance, memory and the trace; and the fakes of clocks, logs, tokens and JSON text. */
#include <inttypes.h>
#include <malloc.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent/folder/upkeep.h"
#include "agent/supervise/logs.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/log.h"
#include "common/base/machine.h"
#include "common/base/spool.h"
#include "common/base/text.h"
#include "common/workdir/workdir.h"
#include "sim.h"

REAL(json_loads);
REAL(el_allocate_aligned);
REAL(el_json_agree);

/* The product takes a time of 0 for "not set". */
#define UPTIME_US (1000 * SECOND)
enum { HANDLE_DIGITS = 6, JSON_REGION_BYTES = 1 << 30, AGREED_PAIRS = 1024 };

#ifdef __SANITIZE_ADDRESS__
#define SANITIZED true
#else
#define SANITIZED false
#endif

typedef struct block {
    struct block *next;
    max_align_t bytes[];
} block;

static block *blocks;
static json_t *kept;
static json_t *compared; /* apart, as addresses must not decide the numbers in `kept` */
static char *json_region;
static size_t json_used;
static struct {
    const json_t *a, *b;
} agreed[AGREED_PAIRS];

uint64_t sim_below(uint64_t limit)
{
    /* A script leaves nothing to chance, so that it reads the same after a change to the code. */
    return sim.scripted ? limit / 2 : el_random(sim.seed, sim.draws++) % limit;
}

uint64_t sim_between(uint64_t least, uint64_t most)
{
    return least + sim_below(most - least + 1);
}

bool sim_one_in(uint64_t count)
{
    return sim_below(count) == 0;
}

void *sim_allocate(size_t bytes)
{
    block *added = calloc(1, sizeof *added + bytes);
    EL_ASSERT(added);
    added->next = blocks;
    blocks = added;
    return added->bytes;
}

json_t *sim_keep(json_t *value)
{
    if (!kept) kept = json_array();
    EL_ASSERT(json_array_append_new(kept, value) == 0);
    return value;
}

/* Most allocations are jansson's. They come from one region, which each seed uses again; but not
 * under a sanitizer, which must see them. */
static void *allocate_for_json(size_t bytes)
{
    void *memory = json_region + json_used;
    json_used += (bytes + 15) / 16 * 16;
    if (json_used > JSON_REGION_BYTES) sim_fail("no progress: some process sends without end");
    return memory;
}

static void free_for_json(void *memory)
{
}

void sim_runtime_init(void)
{
    if (SANITIZED) return;
    json_region = mmap(NULL, JSON_REGION_BYTES, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    EL_ASSERT(json_region != MAP_FAILED);
    json_set_alloc_funcs(allocate_for_json, free_for_json);
    /* Otherwise each seed would hand its memory back, and fault it in again. */
    EL_ASSERT(mallopt(M_MMAP_THRESHOLD, 32 << 20) && mallopt(M_TRIM_THRESHOLD, 1 << 30));
}

void sim_runtime_reset(void)
{
    for (block *next; blocks; blocks = next) {
        next = blocks->next;
        free(blocks);
    }
    if (SANITIZED) json_decref(kept);
    json_used = 0;
    kept = compared = NULL;
    memset(agreed, 0, sizeof agreed);
}

__attribute__((format(printf, 1, 0))) static void print_line(const char *format, va_list args)
{
    char who[32] = "";
    if (sim.self && sim.self->is_agent)
        el_copy(who, sizeof who, sim.self->node->name);
    else if (sim.self)
        el_format(who, sizeof who, "%s/%d", sim.self->node->name, sim.self->pid);
    (void)printf("%10.6f %-7s ", (double)sim.now_us / SECOND, who);
    (void)vprintf(format, args);
    (void)putchar('\n');
}

#define PRINT_ARGUMENTS(format)                                                                    \
    do {                                                                                           \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        print_line(format, args);                                                                  \
        va_end(args);                                                                              \
    } while (0)

void sim_trace(const char *format, ...)
{
    PRINT_ARGUMENTS(format);
}

void sim_fail(const char *format, ...)
{
    (void)printf("VIOLATION in seed %" PRIu64 ": ", sim.seed);
    PRINT_ARGUMENTS(format);
    (void)fflush(stdout);
    _exit(1);
}

static bool write_when_unblocked(void *node, const el_spool_item *item, uint64_t *out_kept)
{
    const uint64_t *until_us = &((sim_node *)node)->blocked_until_us;
    while (sim.now_us < *until_us)
        sim_block(*until_us);
    return true;
}

static void note_recovery(void *node, uint64_t lost_lines)
{
}

/* As the console does with a message. Only a node whose output is blocked pays for the thread. */
static void spool_a_line(void)
{
    sim_process *self = sim.self;
    if (!self || sim.now_us >= self->node->blocked_until_us) return;
    if (!self->spool) {
        el_error err;
        const el_spool_sink sink = {write_when_unblocked, note_recovery, self->node};
        EL_ASSERT(el_spool_create(&sink, &self->spool, &err) == EL_OK);
        sim_landed(FAULT_OUTPUT_BLOCKED, self->node->name);
    }
    (void)el_spool_add(self->spool, &(el_spool_item){EL_SPOOL_RARE_LINES, "", "\n", 0, 1});
    el_spool_settle(self->spool);
}

FAKE(void, el_log, (const char *format, ...))
{
    spool_a_line();
    if (sim.tracing) PRINT_ARGUMENTS(format);
}

FAKE(void, el_warn, (const char *format, ...))
{
    spool_a_line();
    if (sim.tracing) PRINT_ARGUMENTS(format);
}

FAKE(int, el_report_error, (const el_error *err))
{
    if (!sim.self->node->may_fail && !sim.diverged) sim_fail("an agent gave up: %s", err->message);
    sim_tell("gives up: %s", err->message);
    return el_exit_code(err->status);
}

FAKE(el_status, el_events_open,
     (el_events * events, const char *work_dir, const char *node, el_error *err))
{
    return EL_OK;
}

FAKE(el_status, el_logs_open,
     (el_logs * logs, const el_agent_options *options, size_t local_rank, size_t rank, bool watched,
      el_worker_output *out, el_error *err))
{
    return EL_OK;
}

FAKE(void, el_events_write, (el_events * events, json_t *event))
{
    const char *kind = el_json_text(event, "event");
    if (sim.tracing && (el_same(kind, "restored") || el_same(kind, "worker_exited"))) {
        char text[EL_REASON_BYTES] = "";
        (void)json_dumpb(event, text, sizeof text - 1, JSON_COMPACT);
        sim_trace("%s", text);
    }
    json_decref(event);
    spool_a_line();
}

FAKE(void, el_events_finished,
     (el_events * events, const char *work_dir, int64_t step, const char *digest, bool already))
{
    TRACE("finished at step %" PRId64 " with weights %s", step, digest);
}

FAKE(void, el_events_left,
     (el_events * events, const char *work_dir, int64_t step, bool saved, bool job_goes_on))
{
    TRACE("left after step %" PRId64, step);
}

FAKE(el_status, el_workdir_claim,
     (const char *work_dir, const el_workdir_user *user, bool fresh, int *out_fd, el_error *err))
{
    return EL_OK;
}

FAKE(void, el_folder_upkeep_round, (void *upkeep))
{
}

FAKE(bool, el_workdir_is_stopped, (const char *work_dir, const char *job_id))
{
    return false;
}

FAKE(uint64_t, el_now_ms, (void))
{
    return (UPTIME_US + sim.now_us) / MS;
}

FAKE(double, el_now_seconds, (void))
{
    return (double)(UPTIME_US + sim.now_us) / SECOND;
}

FAKE(double, el_unix_seconds, (void))
{
    return fake_el_now_seconds();
}

FAKE(void, el_sleep_seconds, (double seconds))
{
    sim_sleep((uint64_t)(seconds * SECOND));
}

FAKE(el_token, el_token_create, (void))
{
    return (el_token)(1 + el_random(sim.seed, sim.draws++) % (UINT64_C(1) << 52));
}

FAKE(void, randombytes_buf, (void *const bytes, const size_t count))
{
    memset(bytes, (int)(el_random(sim.seed, sim.draws++) % 256), count);
}

/* Nobody here forges anything, and the real one would take most of the time. */
FAKE(int, crypto_auth_hmacsha256,
     (unsigned char *out, const unsigned char *in, unsigned long long count,
      const unsigned char *key))
{
    memcpy(out, key, crypto_auth_hmacsha256_BYTES);
    memcpy(out, in, EL_MIN(count, crypto_auth_hmacsha256_BYTES));
    return 0;
}

/* The state is tiny, so little of the buffers that it travels through and lands in is used. */
FAKE(void *, el_allocate_aligned, (size_t bytes))
{
    return real_el_allocate_aligned(bytes >= 1 << 20 ? 1024 : bytes);
}

/* Printing and parsing would take most of the time too, so a value travels as its number. */
FAKE(char *, json_dumps, (const json_t *value, size_t flags))
{
    size_t number = json_array_size(kept);
    sim_keep(json_incref((json_t *)value));
    char *text = calloc(HANDLE_DIGITS + 4, 1);
    EL_ASSERT(text && number >> 4 * HANDLE_DIGITS == 0);
    text[0] = '#';
    for (size_t i = 0; i < HANDLE_DIGITS; i++)
        text[1 + i] = (char)('a' + (number >> 4 * i & 15));
    /* A manifest's checksum goes in before the last line. */
    if (flags & JSON_MAX_INDENT) el_copy(text + 1 + HANDLE_DIGITS, 3, "\n}");
    return text;
}

FAKE(json_t *, json_loadb, (const char *text, size_t bytes, size_t flags, json_error_t *error))
{
    if (bytes <= HANDLE_DIGITS || *text != '#') return NULL;
    size_t number = 0;
    for (size_t i = 0; i < HANDLE_DIGITS; i++)
        number |= (size_t)(text[1 + i] - 'a') << 4 * i;
    return json_incref(json_array_get(kept, number));
}

FAKE(json_t *, json_loads, (const char *text, size_t flags, json_error_t *error))
{
    return *text == '{' ? real_json_loads(text, flags, error)
                        : fake_json_loadb(text, strlen(text), flags, error);
}

/* Agents compare the same settings on every turn. A value that has travelled is never changed, and
 * one that is kept lends its address to no other. */
FAKE(bool, el_json_agree, (json_t * a, json_t *b))
{
    size_t slot = el_random((uintptr_t)a, (uintptr_t)b) % AGREED_PAIRS;
    if (a && agreed[slot].a == a && agreed[slot].b == b) return true;
    if (!real_el_json_agree(a, b)) return false;
    if (!compared) compared = sim_keep(json_array());
    EL_ASSERT(json_array_append(compared, a) == 0 && json_array_append(compared, b) == 0);
    agreed[slot].a = a;
    agreed[slot].b = b;
    return true;
}
