/* An events file, all the way to a report and to metrics. */
#include <stdlib.h>
#include <string.h>

#include "agent/monitor/event_reader.h"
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

    el_event_reader *reader;
    bool complete;
    EL_ASSERT(el_event_reader_create(folder, &reader, &err) == EL_OK);
    EL_ASSERT(el_event_reader_update(reader, EL_NEVER, &complete, &err) == EL_OK && complete);
    json_t *status = el_status_of_folder("job", el_event_reader_tally(reader), 1);
    json_t *timeline = el_timeline_to_json(el_event_reader_timeline(reader));
    EL_ASSERT(json_object_set_new(status, "timeline", timeline) == 0);
    free(el_metrics_render(status));
    char *page = el_page_render(status);
    EL_ASSERT(page && !strstr(page, "<img"));
    bool understood = el_event_reader_tally(reader)->steps > 0;
    free(page);
    json_decref(status);
    el_event_reader_destroy(reader);
    return understood;
}
