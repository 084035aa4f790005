/* Takes the place of rendezvous/etcd.c: calls on their way to the store and back, and all that can
 * happen to them there. */
#include "common/base/json.h"
#include "common/base/text.h"
#include "rendezvous/etcd.h"
#include "sim.h"

/* An agent asks for less, but may always be woken late, and idle ticks are most of the cost. */
#define TICK_US (200 * MS)
#define STALL_US (300 * MS)

typedef struct request {
    el_etcd_call *call;
    const char *path;
    const json_t *body;
    uint64_t connection;
    json_t *reply; /* these three are the outcome */
    int64_t code;
    bool answered;
} request;

struct el_etcd {
    sim_process *agent;
};

struct el_etcd_call {
    el_etcd_call *next;
    sim_process *agent;
    request *current; /* NULL unless it is busy */

    /* A watch's. */
    bool watching, in_flight;
    int64_t next_revision;
    json_t *messages;
};

static struct {
    el_etcd_call *calls;
    uint64_t connection; /* rises whenever etcd stops */
} gateway;

static size_t node_of(const request *r)
{
    return r->call->agent->node->index;
}

static bool is_open(const request *r)
{
    return r->call->current == r && !r->answered && !r->call->agent->dead;
}

static void answer(void *subject, uint64_t detail)
{
    request *r = subject;
    if (!is_open(r)) return;
    r->answered = true;
    sim_fiber_wake(r->call->agent->main);
}

/* A client that gets no answer moves on to another endpoint, which ends its streams. */
static void time_out(void *subject, uint64_t detail)
{
    request *r = subject;
    if (!is_open(r)) return;
    r->reply = NULL;
    answer(r, 0);
    for (el_etcd_call *call = gateway.calls; call; call = call->next)
        if (call->agent == r->call->agent && call->watching) answer(call->current, 0);
}

static void apply(void *subject, uint64_t replies)
{
    request *r = subject;
    if (r->connection != gateway.connection) return;
    json_t *reply = sim_store_serve(r->path, r->body, node_of(r));
    if (reply) sim_keep(reply);
    if (!replies || !is_open(r)) return;
    r->reply = reply;
    r->code = reply ? 0 : EL_ETCD_NOT_FOUND;
    sim_after(sim_latency(), answer, r, 0);
}

static void send_request(request *r)
{
    size_t node = node_of(r);
    if (sim_is_cut(node, SIM_ETCD) || sim_strikes(FAULT_REQUEST_LOST, node)) return;
    if (sim_strikes(FAULT_REQUEST_LATE, node)) {
        sim_after(sim_between(100 * MS, 5 * SECOND), apply, r, true);
        return;
    }
    sim_after(sim_latency(), apply, r, !sim_strikes(FAULT_REPLY_LOST, node));
    if (sim_strikes(FAULT_REQUEST_DOUBLED, node)) sim_after(sim_below(3 * SECOND), apply, r, false);
}

static void push(el_etcd_call *call, int64_t revision)
{
    EL_ASSERT(json_array_append(call->messages, sim_store_events(revision)) == 0);
    sim_fiber_wake(call->agent->main);
}

static void stream(void *subject, uint64_t detail)
{
    request *r = subject;
    el_etcd_call *call = r->call;
    size_t node = node_of(r);
    if (!is_open(r)) return;
    if (sim_is_cut(node, SIM_ETCD) || sim_strikes(FAULT_EVENT_LATE, node)) {
        sim_after(sim_between(STALL_US, 3 * STALL_US), stream, r, 0);
        return;
    }
    call->in_flight = false;
    for (; call->next_revision <= sim_store_revision(); call->next_revision++) {
        if (!sim_strikes(FAULT_EVENT_LOST, node)) push(call, call->next_revision);
        if (sim_strikes(FAULT_EVENT_DOUBLED, node))
            push(call, (int64_t)sim_between(2, (uint64_t)call->next_revision));
    }
}

void sim_gateway_notify(void)
{
    for (el_etcd_call *call = gateway.calls; call; call = call->next) {
        if (!call->watching || call->in_flight || call->next_revision > sim_store_revision())
            continue;
        call->in_flight = true;
        sim_after(sim_latency(), stream, call->current, 0);
    }
}

void sim_gateway_hang_up(void)
{
    gateway.connection++;
    for (el_etcd_call *call = gateway.calls; call; call = call->next)
        if (call->current) answer(call->current, 0);
}

void sim_gateway_reset(void)
{
    gateway.calls = NULL;
}

FAKE(el_status, el_etcd_create, (const char *urls, el_etcd **out, el_error *err))
{
    *out = sim_allocate(sizeof **out);
    (*out)->agent = sim.self;
    return EL_OK;
}

FAKE(el_status, el_etcd_set_access, (el_etcd * etcd, const el_etcd_access *access, el_error *err))
{
    return EL_OK;
}

FAKE(const char *, el_etcd_refusal, (const el_etcd *etcd))
{
    return NULL;
}

FAKE(void, el_etcd_destroy, (el_etcd * etcd))
{
}

/* Whatever arrives for an agent wakes it. */
FAKE(el_status, el_etcd_wait,
     (el_etcd * etcd, const struct pollfd *fds, size_t count, int timeout_ms, el_error *err))
{
    sim_block(sim.now_us + sim_between((uint64_t)timeout_ms * MS, TICK_US));
    return EL_OK;
}

FAKE(el_status, el_etcd_call_create, (el_etcd * etcd, el_etcd_call **out, el_error *err))
{
    el_etcd_call *call = sim_allocate(sizeof *call);
    *call = (el_etcd_call){.next = gateway.calls, .agent = etcd->agent};
    *out = gateway.calls = call;
    return EL_OK;
}

FAKE(void, el_etcd_cancel, (el_etcd_call * call))
{
    *call = (el_etcd_call){.next = call->next, .agent = call->agent};
}

FAKE(void, el_etcd_call_destroy, (el_etcd_call * call))
{
    if (call) fake_el_etcd_cancel(call);
}

FAKE(el_status, el_etcd_start,
     (el_etcd_call * call, const char *path, json_t *body, long timeout_ms, el_error *err))
{
    EL_ASSERT(!call->current);
    request *r = call->current = sim_allocate(sizeof *r);
    *r = (request){
        .call = call, .path = path, .body = sim_keep(body), .connection = gateway.connection};
    if (timeout_ms > 0) {
        sim_after((uint64_t)timeout_ms * MS, time_out, r, 0);
        send_request(r);
        return EL_OK;
    }
    const json_t *watch = json_object_get(body, "create_request");
    call->watching = true;
    call->next_revision = el_json_integer(watch, "start_revision");
    call->messages = sim_keep(json_array());
    sim_gateway_notify();
    return EL_OK;
}

FAKE(bool, el_etcd_busy, (const el_etcd_call *call))
{
    return call->current != NULL;
}

FAKE(bool, el_etcd_take, (el_etcd_call * call, el_etcd_result *out))
{
    const request *r = call->current;
    if (!r) return false;
    if (call->watching && json_array_size(call->messages) > 0) {
        *out = (el_etcd_result){.reply = json_incref(json_array_get(call->messages, 0))};
        EL_ASSERT(json_array_remove(call->messages, 0) == 0);
        return true;
    }
    if (!r->answered) return false;
    *out = (el_etcd_result){.reply = json_incref(r->reply), .failed = !r->reply, .code = r->code};
    if (out->failed) el_copy(out->why, sizeof out->why, "etcd: no answer");
    fake_el_etcd_cancel(call);
    return true;
}
