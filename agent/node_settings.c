#include "agent/node_settings.h"

#include <inttypes.h>

#include "common/base/channel.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "rendezvous/seating.h"

#define SECRET_SETTING "fingerprint of the secret"

json_t *el_node_settings_create(el_range nodes, const el_secret *secret)
{
    return json_pack("{s:o, s:I, s:I}", "--nodes",
                     json_sprintf("%" PRId64 ":%" PRId64, nodes.min, nodes.max), "protocol version",
                     (json_int_t)EL_PROTOCOL_VERSION, SECRET_SETTING,
                     (json_int_t)(secret ? el_secret_fingerprint(secret) : 0));
}

el_status el_node_settings_check_size(const json_t *settings, int64_t nodes, size_t workers,
                                      el_error *err)
{
    /* etcd takes requests of 1.5 MiB, and gives all keys in one line of base64. A seat is both in
     * its node's key and in the generation. */
    enum { KEY_LIMIT = 1 << 20, ALL_LIMIT = EL_LINE_LIMIT_BYTES / 4 * 3 };
    enum { REST_OF_KEY_BYTES = 640, SEAT_BYTES = 128 };
    size_t seats = EL_MIN((size_t)nodes * workers, EL_MAX_WORLD);
    size_t room = (ALL_LIMIT - 2 * seats * SEAT_BYTES) / (size_t)nodes - REST_OF_KEY_BYTES;
    size_t bytes = json_dumpb(settings, NULL, 0, JSON_COMPACT);
    if (bytes <= EL_MIN(room, KEY_LIMIT)) return EL_OK;
    return el_fail(err, EL_INVALID,
                   "the job's settings have %zu bytes, but with up to %" PRId64
                   " node%s etcd has room for %zu; give a hash in place of a long value%s",
                   bytes, nodes, el_plural((size_t)nodes), EL_MIN(room, KEY_LIMIT),
                   bytes <= KEY_LIMIT ? ", or a lower maximum to --nodes" : "");
}

void el_node_settings_advise(el_error *err, const json_t *ours, const json_t *theirs)
{
    if (el_json_integer(ours, SECRET_SETTING) != el_json_integer(theirs, SECRET_SETTING))
        el_append(err->message, sizeof err->message,
                  "\nGive every node the same --secret-file or " EL_SECRET_VARIABLE
                  ", or none. Nodes that do not share their work folder need one, and "
                  "checkpoint.replicas too.");
    if (!el_same(el_json_text(ours, EL_NUMERICS_SETTING),
                 el_json_text(theirs, EL_NUMERICS_SETTING)))
        el_append(err->message, sizeof err->message,
                  "\nUnlike workers do not give the same bits; --allow-unlike accepts that.");
}

bool el_node_settings_borrow_numerics(el_node *self, const el_view *view)
{
    const el_node *authority = el_seating_authority(view);
    if (!authority || authority->instance == self->instance) return false;
    json_t *theirs = json_object_get(authority->settings, EL_NUMERICS_SETTING);
    json_t *ours = json_object_get(self->settings, EL_NUMERICS_SETTING);
    return theirs && ours && !json_equal(ours, theirs) &&
           json_object_set(self->settings, EL_NUMERICS_SETTING, theirs) == 0;
}

const char *el_node_settings_running_start(const el_node *self, const el_view *view)
{
    const el_node *holder = self->holds_state ? self : NULL;
    /* What etcd has of our own key may be from before a worker died. */
    for (size_t i = 0; !holder && i < view->node_count; i++)
        if (view->nodes[i].holds_state && view->nodes[i].instance != self->instance)
            holder = &view->nodes[i];
    return holder ? el_json_text(holder->settings, EL_START_SETTING) : NULL;
}
