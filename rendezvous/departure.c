#include "rendezvous/departure.h"

#include "common/base/json.h"
#include "common/base/text.h"

static const char *const kind_names[] = {
    [EL_DEPARTURE_LOST] = "lost",
    [EL_DEPARTURE_LEFT] = "left",
    [EL_DEPARTURE_DRAINED] = "drained",
    [EL_DEPARTURE_STOPPED] = "stopped",
    [EL_DEPARTURE_STOPPED_AND_SAVED] = "stopped_and_saved",
    [EL_DEPARTURE_GAVE_UP] = "gave_up",
    [EL_DEPARTURE_JOB_ENDED] = "job_ended",
};

el_farewell el_farewell_of(el_departure_kind kind, const char *format, ...)
{
    el_farewell farewell = {.kind = kind};
    va_list args;
    va_start(args, format);
    el_vformat(farewell.text, sizeof farewell.text, format, args);
    va_end(args);
    return farewell;
}

el_change_kind el_farewell_change(const el_farewell *farewell)
{
    switch (farewell->kind) {
    case EL_DEPARTURE_LOST: return EL_CHANGE_DIED;
    case EL_DEPARTURE_GAVE_UP: return EL_CHANGE_GAVE_UP;
    case EL_DEPARTURE_LEFT:
    case EL_DEPARTURE_DRAINED:
    case EL_DEPARTURE_STOPPED:
    case EL_DEPARTURE_STOPPED_AND_SAVED:
    case EL_DEPARTURE_JOB_ENDED: break;
    }
    return EL_CHANGE_LEFT;
}

json_t *el_departure_to_json(const char *node, const el_farewell *farewell)
{
    return json_pack("{s:o, s:s, s:I, s:o}", "node", el_json_string(node), "kind",
                     kind_names[farewell->kind], "step", (json_int_t)farewell->step, "why",
                     el_json_string(farewell->text));
}

el_departure el_departure_from_json(const json_t *value, int64_t revision)
{
    size_t kind = EL_DEPARTURE_LOST;
    (void)el_json_choice(value, "kind", kind_names, EL_COUNT(kind_names), &kind);
    el_departure departure = {
        .farewell = el_farewell_of((el_departure_kind)kind, "%s", el_json_text(value, "why")),
        .revision = revision};
    departure.farewell.step = el_json_integer(value, "step");
    el_copy(departure.node, sizeof departure.node, el_json_text(value, "node"));
    return departure;
}

json_t *el_ending_to_json(const el_ending *ending)
{
    return json_pack("{s:I, s:s, s:I, s:o}", "token", (json_int_t)ending->token, "outcome",
                     ending->failed ? "failed" : "finished", "step", (json_int_t)ending->step,
                     "detail", el_json_string(ending->detail));
}

el_ending el_ending_from_json(const json_t *value)
{
    el_ending ending = {.token = el_json_integer(value, "token"),
                        .failed = !el_same(el_json_text(value, "outcome"), "finished"),
                        .step = el_json_integer(value, "step")};
    el_copy(ending.detail, sizeof ending.detail, el_json_text(value, "detail"));
    return ending;
}
