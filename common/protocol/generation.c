#include "common/protocol/generation.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/json.h"
#include "common/base/text.h"

void el_generation_deinit(el_generation *generation)
{
    free(generation->seats);
    *generation = (el_generation){0};
}

bool el_generation_copy(el_generation *out, const el_generation *generation)
{
    el_seat *seats = calloc(generation->world + 1, sizeof *seats);
    if (!seats) return false;
    for (size_t i = 0; i < generation->world; i++)
        seats[i] = generation->seats[i];
    *out = *generation;
    out->seats = seats;
    return true;
}

size_t el_generation_nodes(const el_generation *generation)
{
    size_t nodes = 0;
    for (size_t i = 0; i < generation->world; i++)
        nodes += i == 0 || !el_same(generation->seats[i].node, generation->seats[i - 1].node);
    return nodes;
}

int64_t el_generation_rank(const el_generation *generation, el_token worker)
{
    for (size_t i = 0; i < generation->world; i++)
        if (generation->seats[i].worker == worker) return (int64_t)i;
    return -1;
}

size_t el_generation_nodes_with_losses(const el_generation *later, const el_generation *earlier)
{
    size_t nodes = 0;
    const char *last = NULL;
    for (size_t i = 0; i < earlier->world; i++) {
        const el_seat *seat = &earlier->seats[i];
        if (el_generation_rank(later, seat->worker) >= 0) continue;
        nodes += !last || !el_same(last, seat->node);
        last = seat->node;
    }
    return nodes;
}

bool el_generation_keeps(const el_generation *later, const el_generation *earlier)
{
    return el_generation_nodes_with_losses(later, earlier) == 0;
}

json_t *el_seats_to_json(const el_seat *seats, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *seat = json_pack("{s:s, s:I, s:s, s:i}", "node", seats[i].node, "worker",
                                 (json_int_t)seats[i].worker, "host", seats[i].address.host, "port",
                                 seats[i].address.port);
        if (json_array_append_new(array, seat) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

static bool seat_from_json(const json_t *object, el_seat *seat)
{
    int64_t port = el_json_integer(object, "port");
    seat->worker = el_json_integer(object, "worker");
    seat->address.port = (int)port;
    return el_copy(seat->node, sizeof seat->node, el_json_text(object, "node")) &&
           el_copy(seat->address.host, sizeof seat->address.host, el_json_text(object, "host")) &&
           seat->worker > 0 && port > 0 && port <= UINT16_MAX;
}

bool el_seats_from_json(const json_t *array, el_seat **out, size_t *out_count)
{
    size_t count = json_array_size(array);
    el_seat *seats = count <= EL_MAX_WORLD ? calloc(count + 1, sizeof *seats) : NULL;
    if (!seats) return false;
    for (size_t i = 0; i < count; i++) {
        if (!seat_from_json(json_array_get(array, i), &seats[i])) {
            free(seats);
            return false;
        }
    }
    *out = seats;
    *out_count = count;
    return true;
}

json_t *el_generation_to_json(const el_generation *generation)
{
    return json_pack("{s:I, s:I, s:b, s:o, s:o, s:o, s:I}", "number",
                     (json_int_t)generation->number, "token", (json_int_t)generation->token,
                     "waiting", generation->waiting, "reason", el_json_string(generation->reason),
                     "changes", el_changes_to_json(&generation->changes), "seats",
                     el_seats_to_json(generation->seats, generation->world), "saved_step",
                     (json_int_t)generation->saved_step);
}

bool el_generation_from_json(const json_t *object, el_generation *out)
{
    el_generation generation = {.number = el_json_integer(object, "number"),
                                .token = el_json_integer(object, "token"),
                                .waiting = el_json_flag(object, "waiting"),
                                .changes = el_changes_from_json(json_object_get(object, "changes")),
                                .saved_step = el_json_integer(object, "saved_step")};
    el_copy(generation.reason, sizeof generation.reason, el_json_text(object, "reason"));
    if (generation.number <= 0 || generation.number == INT64_MAX || generation.token <= 0 ||
        !el_seats_from_json(json_object_get(object, "seats"), &generation.seats, &generation.world))
        return false;
    *out = generation;
    return true;
}
