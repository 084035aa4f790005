/* An events file, all the way to a report and to metrics. */
#include <stdlib.h>
#include <string.h>

#include "agent/monitor/chronicle.h"
#include "agent/monitor/metrics.h"
#include "agent/monitor/page.h"
#include "agent/monitor/status.h"
#include "common/base/clock.h"
#include "common/base/files.h"
#include "fuzz.h"

bool fuzz_one(const uint8_t *data, size_t size)
{
    el_error err;
    el_path events;
    const char *folder = fuzz_file("unused", "", 0);
    EL_ASSERT(el_path_join(&events, folder, "events", &err) == EL_OK);
    EL_ASSERT(el_make_folder(events.text, &err) == EL_OK);
    (void)fuzz_file("events/a.jsonl", data, size);
    (void)fuzz_file("events/local.jsonl", data, size / 2);

    el_chronicle *chronicle;
    bool complete;
    EL_ASSERT(el_chronicle_create(folder, &chronicle, &err) == EL_OK);
    EL_ASSERT(el_chronicle_update(chronicle, EL_NEVER, &complete, &err) == EL_OK && complete);
    json_t *status = el_status_of_folder("job", el_chronicle_tally(chronicle), 1);
    json_t *timeline = el_timeline_to_json(el_chronicle_timeline(chronicle));
    EL_ASSERT(json_object_set_new(status, "timeline", timeline) == 0);
    free(el_metrics_render(status));
    char *page = el_page_render(status);
    EL_ASSERT(page && !strstr(page, "<img"));
    bool understood = el_chronicle_tally(chronicle)->steps > 0;
    free(page);
    json_decref(status);
    el_chronicle_destroy(chronicle);
    return understood;
}
