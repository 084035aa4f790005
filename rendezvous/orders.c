#include "rendezvous/orders.h"

#include "common/base/json.h"
#include "common/base/text.h"

json_t *el_order_to_json(el_order order)
{
    return json_pack("{s:I, s:I, s:I}", "save_id", (json_int_t)order.save_id, "drain",
                     (json_int_t)order.drain, "save_step", (json_int_t)order.save_step);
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
