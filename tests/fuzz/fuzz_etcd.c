/* etcd's replies, through the rendezvous, the view and the membership machine. Each line of the
 * input is a letter for the call that it answers, a digit that seeds what this node thinks of its
 * peers, and the answer. */
#include <string.h>

#include "fuzz.h"
#include "scripted_etcd.h"

enum { TURN_MS = 700, ACTION_LIMIT = 16 };

/* Returns whether a generation with a seat for this node was adopted. */
static bool take_turn(el_rendezvous *r, el_node *self, unsigned opinion, uint64_t now_ms)
{
    el_error err;
    EL_ASSERT(el_rendezvous_exchange(r, now_ms, &err) == EL_OK);
    const el_view *view = el_rendezvous_view(r);
    if (!view) return false;
    const el_node *watched[EL_WATCH_LIMIT];
    el_verdict verdicts[EL_WATCH_LIMIT] = {{0}};
    size_t count = el_membership_watch_list(view, self, watched);
    for (size_t i = 0; i < count; i++)
        verdicts[i] = (el_verdict){watched[i]->instance, watched[i]->created,
                                   (opinion + i) % (EL_PEER_GONE + 1), "was silent"};
    self->version +=
        el_membership_update_complaints(el_rendezvous_membership(r), view, verdicts, self);

    const el_ending ending = {0};
    el_facts facts = {.self = self, .verdicts = verdicts, .ending = &ending};
    bool seated = false;
    for (int i = 0; i < ACTION_LIMIT; i++) {
        el_action action;
        EL_ASSERT(el_rendezvous_step(r, facts, now_ms, &action, &err) == EL_OK);
        if (action.kind == EL_ACT_ADOPT)
            seated = el_generation_rank(&view->generation, self->workers->worker) >= 0;
        else if (action.kind != EL_ACT_END && action.kind != EL_ACT_EVICTED)
            return seated;
    }
    el_panic(__FILE__, __LINE__, "the agent's loop would never end");
}

bool fuzz_one(const uint8_t *data, size_t size)
{
    el_seat seat = {"a", 11, {"127.0.0.1", 2}};
    el_node self = {.name = "a",
                    .instance = 1,
                    .address = {"127.0.0.1", 1},
                    .workers = &seat,
                    .worker_count = 1,
                    .settings = json_object()};
    el_rendezvous *r = scripted_rendezvous();
    bool seated = false;
    uint64_t now_ms = 0;
    const char *end = (const char *)data + size;
    for (const char *line = (const char *)data, *newline;
         (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
        if (newline - line < 2) continue;
        scripted_answer(line[0], line + 2, (size_t)(newline - line - 2));
        seated |= take_turn(r, &self, (unsigned char)line[1], now_ms += TURN_MS);
    }
    el_rendezvous_destroy(r);
    json_decref(self.settings);
    return seated;
}
