#include "rendezvous/rendezvous.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "rendezvous/base64.h"
#include "rendezvous/orders.h"
#include "rendezvous/transaction.h"

enum {
    CALL_TIMEOUT_MS = 2000,
    RETRY_MS = 40,
    RETRY_LIMIT_MS = 500,
    REREAD_MS = 10000, /* some versions of etcd can lose an event of a watch */
};

struct el_rendezvous {
    el_prefix prefix;
    el_membership membership;
    el_etcd_call *lease_call, *transaction_call, *watch_call;

    int64_t lease_seconds;
    int64_t lease; /* 0 for none */
    uint64_t renew_ms;

    el_view view;
    bool has_view;
    int64_t revision; /* of the view; 0 while etcd might have started over */
    bool must_read;   /* the view may lack one of our own writes, or one that the watch missed */
    uint64_t reread_ms;
    uint64_t transactions_started, last_answered;

    unsigned failures; /* in a row */
    uint64_t retry_ms;
    char trouble[EL_ETCD_WHY_BYTES];
    bool writing;       /* the last transaction is not just a read */
    bool write_refused; /* reads still work then, and are no sign of a mend */
};

el_status el_rendezvous_create(el_etcd *etcd, const char *job_id, el_range nodes,
                               int64_t lease_seconds, el_rendezvous **out, el_error *err)
{
    el_rendezvous *r = calloc(1, sizeof *r);
    if (!r) return el_fail_nomem(err, "setting up the rendezvous");
    el_format(r->prefix.text, sizeof r->prefix.text, "/elastic-train/%s/", job_id);
    r->membership = (el_membership){.nodes = nodes, .seed = (uint64_t)el_token_create()};
    r->lease_seconds = lease_seconds;
    r->must_read = true;
    el_status status = el_etcd_call_create(etcd, &r->lease_call, err);
    if (status == EL_OK) status = el_etcd_call_create(etcd, &r->transaction_call, err);
    if (status == EL_OK) status = el_etcd_call_create(etcd, &r->watch_call, err);
    if (status != EL_OK) {
        el_rendezvous_destroy(r);
        return status;
    }
    *out = r;
    return EL_OK;
}

void el_rendezvous_destroy(el_rendezvous *r)
{
    if (!r) return;
    el_etcd_call_destroy(r->lease_call);
    el_etcd_call_destroy(r->transaction_call);
    el_etcd_call_destroy(r->watch_call);
    el_view_clear(&r->view);
    free(r);
}

static void note_failure(el_rendezvous *r, const el_etcd_result *result, uint64_t now_ms)
{
    r->must_read = true;
    if (result->code == EL_ETCD_NOT_FOUND) {
        r->lease = 0;
        return;
    }
    r->write_refused |=
        r->writing && (result->code == EL_ETCD_FULL || result->code == EL_ETCD_DENIED);
    r->failures++;
    r->retry_ms = now_ms + EL_MIN((uint64_t)r->failures * RETRY_MS / 2, RETRY_LIMIT_MS);
    el_copy(r->trouble, sizeof r->trouble, result->why);
}

/* Applies one key of a read or of an event. `stale` events are older than the view, but may still
 * say why a node went. */
static el_status apply_key(el_rendezvous *r, const json_t *kv, bool deleted, bool stale,
                           el_error *err)
{
    char *key = el_base64_decode(el_json_text(kv, "key"));
    char *text = el_base64_decode(el_json_text(kv, "value"));
    bool applied = true;
    if (key && text && el_starts_with(key, r->prefix.text)) {
        const char *name = key + strlen(r->prefix.text);
        json_t *value = json_loads(text, 0, NULL);
        if (deleted && !stale)
            el_view_delete(&r->view, name);
        else if (!deleted && (!stale || el_same(name, EL_KEY_DEPARTURE)))
            applied = el_view_put(&r->view, name, value, el_etcd_integer(kv, "create_revision"),
                                  el_etcd_integer(kv, "mod_revision"));
        json_decref(value);
    }
    free(key);
    free(text);
    return applied ? EL_OK : el_fail_nomem(err, "reading from etcd");
}

static el_status read_transaction(el_rendezvous *r, const json_t *reply, uint64_t now_ms,
                                  el_error *err)
{
    const json_t *header = json_object_get(reply, "header");
    int64_t revision = el_etcd_integer(header, "revision");
    r->last_answered = r->transactions_started;
    r->reread_ms = now_ms + REREAD_MS;
    r->has_view = true;
    if (r->writing) r->write_refused = false;
    if (r->lease != 0 && !r->write_refused) r->failures = 0;
    if (revision < r->revision) return EL_OK; /* the watch is ahead */
    r->revision = revision;
    el_view_clear(&r->view);
    el_view_forget_departures_after(&r->view, revision);
    const json_t *keys = el_transaction_keys(reply);
    for (size_t i = 0; i < json_array_size(keys); i++)
        EL_TRY(apply_key(r, json_array_get(keys, i), false, false, err));
    return EL_OK;
}

static el_status read_events(el_rendezvous *r, const json_t *reply, uint64_t now_ms, el_error *err)
{
    (void)now_ms;
    const json_t *events = json_object_get(reply, "events");
    int64_t known = r->revision; /* the events of one transaction share a revision */
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        const json_t *kv = json_object_get(event, "kv");
        int64_t revision = el_etcd_integer(kv, "mod_revision");
        bool deleted = el_same(el_json_text(event, "type"), "DELETE");
        EL_TRY(apply_key(r, kv, deleted, revision <= known, err));
        r->revision = EL_MAX(r->revision, revision);
    }
    return EL_OK;
}

/* The reply to a grant or a renewal. For a lease that has ended it has no TTL. */
static el_status read_lease(el_rendezvous *r, const json_t *reply, uint64_t now_ms, el_error *err)
{
    (void)err;
    int64_t seconds = el_etcd_integer(reply, "TTL");
    r->lease = seconds > 0 ? el_etcd_integer(reply, "ID") : 0;
    r->renew_ms = now_ms + (uint64_t)EL_MIN(seconds, r->lease_seconds) * 1000 / 4;
    r->must_read |= r->failures > 0;
    return EL_OK;
}

typedef el_status reply_reader(el_rendezvous *, const json_t *, uint64_t now_ms, el_error *);

static el_status take_replies(el_rendezvous *r, el_etcd_call *call, reply_reader *read_reply,
                              uint64_t now_ms, el_error *err)
{
    el_etcd_result result;
    while (el_etcd_take(call, &result)) {
        if (result.failed) {
            note_failure(r, &result, now_ms);
            continue;
        }
        el_status status = read_reply(r, result.reply, now_ms, err);
        json_decref(result.reply);
        EL_TRY(status);
    }
    return EL_OK;
}

static el_status start_transaction(el_rendezvous *r, json_t *transaction, bool writing,
                                   el_error *err)
{
    r->writing = writing;
    r->must_read = false;
    r->transactions_started++;
    return el_etcd_start(r->transaction_call, "kv/txn", transaction, CALL_TIMEOUT_MS, err);
}

static el_status keep_lease(el_rendezvous *r, uint64_t now_ms, el_error *err)
{
    if (el_etcd_busy(r->lease_call)) return EL_OK;
    if (r->lease == 0)
        return el_etcd_start(r->lease_call, "lease/grant",
                             json_pack("{s:I}", "TTL", (json_int_t)r->lease_seconds),
                             CALL_TIMEOUT_MS, err);
    if (now_ms < r->renew_ms) return EL_OK;
    return el_etcd_start(r->lease_call, "lease/keepalive",
                         json_pack("{s:I}", "ID", (json_int_t)r->lease), CALL_TIMEOUT_MS, err);
}

el_status el_rendezvous_exchange(el_rendezvous *r, uint64_t now_ms, el_error *err)
{
    bool watching = el_etcd_busy(r->watch_call);
    EL_TRY(take_replies(r, r->lease_call, read_lease, now_ms, err));
    EL_TRY(take_replies(r, r->transaction_call, read_transaction, now_ms, err));
    EL_TRY(take_replies(r, r->watch_call, read_events, now_ms, err));
    /* Without an unbroken watch, the next answer may come from an etcd that was emptied. */
    if ((watching || r->must_read) && !el_etcd_busy(r->watch_call)) r->revision = 0;
    if (now_ms < r->retry_ms) return EL_OK;

    EL_TRY(keep_lease(r, now_ms, err));
    if ((r->must_read || now_ms >= r->reread_ms) && !el_etcd_busy(r->transaction_call))
        EL_TRY(start_transaction(r, el_transaction_read(&r->prefix), false, err));
    if (r->revision == 0 || el_etcd_busy(r->watch_call)) return EL_OK;
    int64_t next = EL_MIN(r->revision, INT64_MAX - 1) + 1;
    return el_etcd_start(r->watch_call, "watch", el_watch_request(&r->prefix, next), 0, err);
}

bool el_rendezvous_can_write(const el_rendezvous *r, uint64_t now_ms)
{
    return r->lease != 0 && !r->must_read && now_ms >= r->retry_ms &&
           !el_etcd_busy(r->transaction_call);
}

el_status el_rendezvous_set(el_rendezvous *r, const char *key, json_t *value, bool leased,
                            el_error *err)
{
    return start_transaction(r, el_transaction_set(&r->prefix, key, value, leased ? r->lease : 0),
                             true, err);
}

el_status el_rendezvous_swap(el_rendezvous *r, const char *key, json_t *value, el_error *err)
{
    int64_t revision = el_orders_revision(&r->view, key);
    return start_transaction(r, el_transaction_swap(&r->prefix, key, value, revision), true, err);
}

el_status el_rendezvous_step(el_rendezvous *r, el_facts facts, uint64_t now_ms, el_action *out,
                             el_error *err)
{
    EL_ASSERT(r->has_view);
    facts.view = &r->view;
    facts.can_write = el_rendezvous_can_write(r, now_ms);
    el_action action = el_membership_step(&r->membership, &facts, now_ms);
    *out = action;
    switch (action.kind) {
    case EL_ACT_PUBLISH:
    case EL_ACT_REMOVE:
    case EL_ACT_PROPOSE:
    case EL_ACT_RECORD_END: {
        json_t *transaction = el_transaction_write(&r->prefix, &action, &facts, r->lease);
        el_generation_deinit(&action.generation);
        *out = (el_action){.kind = EL_ACT_NONE};
        return start_transaction(r, transaction, true, err);
    }
    case EL_ACT_OUT_OF_MEMORY: return el_fail_nomem(err, "planning a generation");
    case EL_ACT_NONE:
        if (facts.can_write && r->write_refused) { /* the write is no longer wanted */
            r->write_refused = false;
            r->must_read = true;
        }
        break;
    case EL_ACT_ADOPT:
    case EL_ACT_END:
    case EL_ACT_EVICTED:
    case EL_ACT_NAME_TAKEN:
    case EL_ACT_OTHER_SETTINGS:
    case EL_ACT_GONE: break;
    }
    return EL_OK;
}

const el_view *el_rendezvous_view(const el_rendezvous *r)
{
    return r->has_view ? &r->view : NULL;
}

const el_membership *el_rendezvous_membership(const el_rendezvous *r)
{
    return &r->membership;
}

const char *el_rendezvous_trouble(const el_rendezvous *r)
{
    return r->failures > 0 ? r->trouble : NULL;
}

uint64_t el_rendezvous_request_read(el_rendezvous *r)
{
    r->must_read = true;
    return r->transactions_started + 1;
}

bool el_rendezvous_served(const el_rendezvous *r, uint64_t ticket)
{
    return r->last_answered >= ticket;
}
