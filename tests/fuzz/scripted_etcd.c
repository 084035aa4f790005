#include "scripted_etcd.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"
#include "rendezvous/base64.h"
#include "rendezvous/etcd_reply.h"

el_status diverted_start(el_etcd_call *call, const char *path, json_t *body, long timeout_ms,
                         el_error *err) __asm__("__wrap_el_etcd_start");
bool diverted_busy(const el_etcd_call *call) __asm__("__wrap_el_etcd_busy");
bool diverted_take(el_etcd_call *call, el_etcd_result *out) __asm__("__wrap_el_etcd_take");

static const char letters[] = "lkw"; /* lease, kv, watch */

typedef struct {
    const el_etcd_call *call; /* NULL unless it is under way */
    bool answered;
    el_etcd_result result;
} channel;

static channel channels[sizeof letters - 1];
static el_etcd *client;

static channel *channel_of(const el_etcd_call *call)
{
    for (size_t i = 0; i < EL_COUNT(channels); i++)
        if (channels[i].call == call) return &channels[i];
    return NULL;
}

el_status diverted_start(el_etcd_call *call, const char *path, json_t *body, long timeout_ms,
                         el_error *err)
{
    (void)timeout_ms;
    if (!body) return el_fail_nomem(err, "calling etcd");
    json_decref(body);
    EL_ASSERT(!channel_of(call) && strchr(letters, *path));
    channels[strchr(letters, *path) - letters] = (channel){.call = call};
    return EL_OK;
}

bool diverted_busy(const el_etcd_call *call)
{
    return channel_of(call) != NULL;
}

bool diverted_take(el_etcd_call *call, el_etcd_result *out)
{
    channel *c = channel_of(call);
    if (!c || !c->answered) return false;
    *out = c->result;
    bool stays_open = letters[c - channels] == 'w' && !out->failed;
    *c = (channel){.call = stays_open ? call : NULL};
    return true;
}

el_rendezvous *scripted_rendezvous(void)
{
    el_error err;
    el_rendezvous *made;
    memset(channels, 0, sizeof channels);
    if (!client) EL_ASSERT(el_etcd_create("127.0.0.1:1", &client, &err) == EL_OK);
    EL_ASSERT(el_rendezvous_create(client, "job", (el_range){1, 4}, 10, &made, &err) == EL_OK);
    EL_ASSERT(el_rendezvous_exchange(made, 0, &err) == EL_OK);
    return made;
}

static void encode_fields(json_t *object)
{
    char key[512];
    el_format(key, sizeof key, "/elastic-train/job/%s", el_json_text(object, "plain_key"));
    char *value = json_dumps(json_object_get(object, "plain_value"), JSON_ENCODE_ANY);
    EL_ASSERT(json_object_set_new(object, "key", el_base64_encode(key)) == 0);
    EL_ASSERT(json_object_set_new(object, "value", el_base64_encode(value ? value : "")) == 0);
    free(value);
}

static void encode_all(json_t *line)
{
    json_t *queue = json_pack("[O]", line);
    for (size_t i = 0; i < json_array_size(queue); i++) {
        json_t *item = json_array_get(queue, i);
        const char *name;
        json_t *field;
        if (json_object_get(item, "plain_key")) encode_fields(item);
        if (json_is_array(item)) EL_ASSERT(json_array_extend(queue, item) == 0);
        json_object_foreach (item, name, field)
            EL_ASSERT(json_array_append(queue, field) == 0);
    }
    json_decref(queue);
}

void scripted_answer(char letter, const char *line, size_t length)
{
    const char *found = letter ? strchr(letters, letter) : NULL;
    channel *c = found ? &channels[found - letters] : NULL;
    if (!c || !c->call) return;
    json_t *parsed = json_loadb(line, length, 0, NULL);
    el_etcd_failure failure = {0};
    if (json_is_object(parsed)) {
        encode_all(parsed);
        c->result.reply = json_incref(el_etcd_unwrap(parsed, &failure));
    } else {
        char opening[128] = "";
        memcpy(opening, line, EL_MIN(length, sizeof opening - 1));
        failure = el_etcd_explain_text(400, opening);
    }
    json_decref(parsed);
    c->answered = true;
    c->result.failed = !c->result.reply;
    c->result.code = failure.code;
    el_copy(c->result.why, sizeof c->result.why, failure.why);
}
