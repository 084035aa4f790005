#include "rendezvous/orders.h"

#include "common/base/json.h"
#include "common/base/text.h"

json_t *el_order_to_json(el_order order)
{
    return json_pack("{s:I, s:I, s:I}", "save_id", (json_int_t)order.save_id, "drain",
                     (json_int_t)order.drain, "save_step", (json_int_t)order.save_step);
}

json_t *el_mark_to_json(double unix_time)
{
    return json_pack("{s:f}", "time", unix_time);
}

json_t *el_run_record_to_json(el_run_record record)
{
    return json_pack("{s:I, s:I, s:I}", "id", (json_int_t)record.id, "saved_step",
                     (json_int_t)record.saved_step, "request", (json_int_t)record.request);
}

el_answer el_answer_from_json(const json_t *answer)
{
    const json_t *saved = json_object_get(answer, "checkpoint");
    const json_t *failed = json_object_get(answer, "failed_save");
    return (el_answer){.step = el_json_integer(answer, "step"),
                       .saved = {el_json_integer(saved, "step"), el_json_text(saved, "path")},
                       .failed_save = {el_json_integer(failed, "step"),
                                       el_json_real(failed, "time"),
                                       el_json_text(failed, "reason")}};
}

el_run_record el_run_record_of(const el_view *view)
{
    const json_t *value = el_orders_value(view, EL_KEY_RUN);
    return (el_run_record){.id = el_json_integer(value, "id"),
                           .saved_step = el_json_integer(value, "saved_step"),
                           .request = el_json_integer(value, "request")};
}

bool el_orders_say_stop(const el_view *view)
{
    return el_orders_revision(view, EL_KEY_STOP) > 0;
}

int64_t el_orders_revision(const el_view *view, const char *key)
{
    return el_json_integer(json_object_get(view->mail, key), "revision");
}

json_t *el_orders_value(const el_view *view, const char *key)
{
    return json_object_get(json_object_get(view->mail, key), "value");
}

el_order el_orders_for(const el_view *view, el_token instance)
{
    el_order all = {0};
    const char *key;
    const json_t *entry;
    json_object_foreach (view->mail, key, entry) {
        if (!el_starts_with(key, EL_KEY_ORDERS)) continue;
        const json_t *order = json_object_get(entry, "value");
        if (el_json_integer(order, "drain") == instance) all.drain = instance;
        all.save_id ^= el_json_integer(order, "save_id");
        all.save_step = EL_MAX(all.save_step, el_json_integer(order, "save_step"));
    }
    return all;
}

bool el_orders_are_unanswered(const el_view *view)
{
    int64_t answered = el_orders_revision(view, EL_KEY_ANSWER);
    const char *key;
    const json_t *entry;
    json_object_foreach (view->mail, key, entry) {
        if (el_starts_with(key, EL_KEY_ORDERS) && el_json_integer(entry, "revision") > answered)
            return true;
    }
    return false;
}
