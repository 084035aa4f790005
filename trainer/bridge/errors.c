#include "trainer/bridge/errors.h"

#include "common/base/text.h"

static const struct {
    elastic_status outside;
    el_status inside;
} statuses[] = {
    {ELASTIC_OK, EL_OK},
    {ELASTIC_INVALID, EL_INVALID},
    {ELASTIC_INVALID, EL_DAMAGED},
    {ELASTIC_NOMEM, EL_NOMEM},
    {ELASTIC_DEVICE_LOST, EL_DEVICE_LOST},
    {ELASTIC_DIVERGED, EL_DIVERGED},
    {ELASTIC_UNSAVED, EL_UNSAVED},
    {ELASTIC_IO, EL_IO}, /* last, and so also for anything else */
};

elastic_status el_error_to_public(el_status status, const el_error *from, elastic_error *err)
{
    if (status == EL_OK) return ELASTIC_OK;
    size_t i = 0;
    while (i + 1 < EL_COUNT(statuses) && statuses[i].inside != status)
        i++;
    el_copy(err->message, sizeof err->message, from->message);
    return err->status = statuses[i].outside;
}

el_status el_error_from_public(elastic_status status, const elastic_error *from, el_error *err)
{
    if (status == ELASTIC_OK) return EL_OK;
    size_t i = 0;
    while (i + 1 < EL_COUNT(statuses) && statuses[i].outside != status)
        i++;
    return el_fail(err, statuses[i].inside, "%.*s", (int)sizeof from->message, from->message);
}
