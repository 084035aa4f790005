#include "chaos/report/html.h"

#include <inttypes.h>
#include <stdlib.h>

#include "chaos/judge/detection.h"
#include "chaos/judge/training_pause.h"
#include "chaos/report/chart.h"
#include "common/base/files.h"
#include "common/base/text.h"

enum { UNFOLDED_FAULTS = 40 };

static const char STYLE[] =
    "body{font:15px/1.45 sans-serif;color:#222;background:#fff;max-width:1000px;margin:2em auto;"
    "padding:0 1em}h1{font-size:1.5em;overflow-wrap:anywhere}h2{font-size:1.15em;margin:1.6em 0 "
    ".3em}p{margin:.3em 0;color:#555}svg{width:100%}table{border-collapse:collapse;font-size:13px}"
    "th,td{padding:2px 10px;text-align:left;vertical-align:top;border-bottom:1px solid #e4e4e4}"
    ".n{text-align:right}.n,.w{white-space:nowrap}.pass{color:#15803d}.fail{color:#b91c1c;"
    "font-weight:bold}";

static void write_heading(FILE *out, const el_html_report *page)
{
    const el_trace *run = page->run;
    el_markup(out, "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\"/>"
                   "<meta name=\"viewport\" content=\"width=device-width\"/><title>");
    el_markup_text(out, page->title);
    el_markup(out, "</title><style>%s</style></head><body>\n<h1>", STYLE);
    if (page->verdict)
        el_markup(out, "%s</span> ",
                  page->verdict->passed ? "<span class=\"pass\">PASS"
                                        : "<span class=\"fail\">FAIL");
    el_markup_text(out, page->title);
    int64_t step = run->commit_count ? run->commits[run->commit_count - 1].step : 0;
    el_markup(out,
              "</h1>\n<p>Step %" PRId64 " of %" PRId64 ", after %zu fault%s, %" PRId64
              " generation%s and %zu node%s in all.</p>\n",
              step, run->total_steps, run->fault_count, el_plural(run->fault_count),
              run->newest_generation, el_plural((size_t)run->newest_generation), run->node_count,
              el_plural(run->node_count));
}

static void write_checks(FILE *out, const el_chaos_verdict *verdict)
{
    el_markup(out, "<h2>Checks</h2>\n<table>\n");
    for (const el_check *check = verdict->checks; check < verdict->checks + verdict->count;
         check++) {
        el_markup(out, "<tr><td class=\"%s</td><td>",
                  check->passed ? "pass\">ok" : "fail\">FAILED");
        el_markup_text(out, check->claim);
        if (!check->passed) el_markup(out, ": ");
        el_markup_text(out, check->finding);
        el_markup(out, "</td></tr>\n");
    }
    el_markup(out, "</table>\n");
}

static el_status write_medians(FILE *out, const el_trace *run, el_error *err)
{
    el_markup(out, "<table><tr><th>Fault</th><th>Count</th><th>Median pause</th><th>In steps</th>"
                   "</tr>\n");
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++) {
        el_median_pause median;
        EL_TRY(el_training_pause_median(run, kind, &median, err));
        if (median.count == 0) continue;
        el_markup(out,
                  "<tr><td>%s</td><td class=\"n\">%zu</td><td class=\"n\">%.0f ms</td>"
                  "<td class=\"n\">%.1f</td></tr>\n",
                  el_fault_name(kind), median.count, 1000 * median.seconds, median.steps);
    }
    el_markup(out, "</table>\n");
    return EL_OK;
}

static void write_usage(FILE *out, const el_trace *run)
{
    el_markup(out, "<h2>The survivor</h2>\n<p>Medians of the first and the second half of the "
                   "faults.</p>\n<table>\n");
    for (el_process_role role = 0; role < EL_PROCESSES; role++) {
        el_markup(out, "<tr><th>%s</th>", el_process_role_name(role));
        for (el_measure measure = 0; measure < EL_MEASURES; measure++) {
            el_trend trend = el_usage_trend(run->samples, run->sample_count, role, measure);
            el_markup(out, "<td>%s %" PRId64 " &#8594; %" PRId64 "</td>", el_measure_name(measure),
                      trend.early, trend.late);
        }
        el_markup(out, "</tr>\n");
    }
    el_markup(out, "</table>\n");
}

static void write_fault(FILE *out, const el_trace *run, size_t index)
{
    const el_fault *fault = &run->faults[index];
    bool has_point = el_fault_class_of(fault->kind)->point_prefix != NULL;
    el_markup(out,
              "<tr><td class=\"n\">%zu</td><td class=\"n\">%" PRId64
              "</td><td class=\"w\">%s%s%s</td><td class=\"w\">",
              index + 1, fault->step, el_fault_name(fault->kind), has_point ? "@" : "",
              has_point ? el_point_name(fault->point) : "");
    el_markup_text(out, el_trace_victim(run, fault));
    el_markup(out, "</td><td class=\"n\">");
    el_training_pause pause;
    if (el_training_pause_measure(run, fault, &pause))
        el_markup(out, "%.0f ms", 1000 * pause.seconds);
    const el_notice *wrong = el_fault_false_blame(run, index);
    const char *detection = wrong ? wrong->text : el_fault_detection(run, index);
    el_markup(out, "</td><td%s>", wrong || !detection ? " class=\"fail\"" : "");
    el_markup_text(out, detection ? detection : "not before the run ended");
    el_markup(out, "</td></tr>\n");
}

static void write_faults(FILE *out, const el_trace *run)
{
    el_markup(
        out,
        "<h2>Faults</h2>\n<details%s><summary>All %zu, in order</summary>\n<table><tr><th>"
        "</th><th>Step</th><th>Fault</th><th>Victim</th><th>Pause</th><th>Noticed</th></tr>\n",
        run->fault_count <= UNFOLDED_FAULTS ? " open=\"\"" : "", run->fault_count);
    for (size_t i = 0; i < run->fault_count; i++)
        write_fault(out, run, i);
    el_markup(out, "</table></details>\n");
}

static el_status write_page(FILE *out, const el_html_report *page, el_error *err)
{
    const el_trace *run = page->run;
    write_heading(out, page);
    if (page->verdict) write_checks(out, page->verdict);
    el_markup(out,
              "<h2>Timeline</h2>\n<p>A blue bar is the life of a node. A fault lasts until the "
              "job is whole again.</p>\n");
    el_chart_timeline(out, run);
    el_markup(out, "<h2>Loss</h2>\n");
    if (page->reference)
        el_markup(out, "<p>This run is the thin blue line, over the reference in yellow.</p>\n");
    el_chart_loss(out, run, page->reference);
    if (run->fault_count > 0) {
        el_markup(out, "<h2>Pauses</h2>\n");
        el_chart_pauses(out, run);
        EL_TRY(write_medians(out, run, err));
        if (run->sample_count > 0) write_usage(out, run);
        write_faults(out, run);
    }
    el_markup(out, "</body></html>\n");
    return EL_OK;
}

el_status el_write_html(const char *path, const el_html_report *page, el_error *err)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out) return el_fail_nomem(err, "writing the report");
    el_status status = write_page(out, page, err);
    bool lost = ferror(out);
    if ((fclose(out) != 0 || lost) && status == EL_OK)
        status = el_fail_nomem(err, "writing the report");
    if (status == EL_OK) status = el_replace_file(path, text, length, err);
    free(text);
    return status;
}
