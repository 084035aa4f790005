#include "chaos/report/summary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "chaos/judge/detection.h"
#include "chaos/judge/training_pause.h"
#include "common/base/files.h"
#include "common/base/json.h"
#include "common/base/text.h"

/* A failure stays on the stream, where el_print_summary finds it. */
static EL_PRINTF(2) void print(FILE *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    (void)vfprintf(out, format, args);
    va_end(args);
}

/* "" if no node finished. */
static const char *digest_of(const el_trace *trace)
{
    for (size_t node = 0; node < trace->node_count; node++)
        if (*trace->nodes[node].digest) return trace->nodes[node].digest;
    return "";
}

void el_print_fault(FILE *out, const el_trace *trace, size_t index)
{
    if (index == 0) print(out, "\n   step  fault               victim       nodes         pause\n");
    const el_fault *fault = &trace->faults[index];
    print(out, "%7" PRId64 "  %-18s  %-9s  %3zu -> %-3zu ", fault->step, el_fault_name(fault->kind),
          el_trace_victim(trace, fault), fault->nodes_before, fault->nodes_after);
    el_training_pause pause;
    if (el_training_pause_measure(trace, fault, &pause))
        print(out, "%7.0f ms = %.1f steps%s\n", 1000 * pause.seconds, pause.steps,
              pause.includes_evaluation ? ", with an evaluation" : "");
    else
        print(out, "   (the run ended first)\n");
    (void)fflush(out);
}

static el_status print_medians(FILE *out, const el_trace *trace, el_error *err)
{
    const char *heading = "\nMedian pause\n";
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++) {
        el_median_pause median;
        EL_TRY(el_training_pause_median(trace, kind, &median, err));
        if (median.count == 0) continue;
        print(out, "%s  %-18s %6.0f ms = %.1f steps (%zu fault%s)\n", heading, el_fault_name(kind),
              1000 * median.seconds, median.steps, median.count, el_plural(median.count));
        heading = "";
    }
    return EL_OK;
}

static void print_result(FILE *out, const char *label, const el_trace *trace)
{
    const char *digest = digest_of(trace);
    if (!*digest)
        print(out, "  %-11s did not finish\n", label);
    else if (trace->evaluated_step == 0)
        print(out, "  %-11s digest %s\n", label, digest);
    else
        print(out, "  %-11s accuracy %.2f%%, digest %s\n", label, trace->top1, digest);
}

static void print_usage(FILE *out, const el_trace *trace)
{
    if (trace->sample_count > 0) print(out, "\nSurvivor, first half -> second half\n");
    for (el_process_role role = 0; role < EL_PROCESSES && trace->sample_count > 0; role++) {
        print(out, "  %-9s", el_process_role_name(role));
        for (el_measure measure = 0; measure < EL_MEASURES; measure++) {
            el_trend trend = el_usage_trend(trace->samples, trace->sample_count, role, measure);
            print(out, "   %s %" PRId64 " -> %" PRId64, el_measure_name(measure), trend.early,
                  trend.late);
        }
        print(out, "\n");
    }
}

el_status el_print_summary(FILE *out, const el_evidence *evidence, const el_chaos_verdict *verdict,
                           el_error *err)
{
    EL_TRY(print_medians(out, &evidence->run, err));
    print_usage(out, &evidence->run);
    print(out, "\nResult\n");
    print_result(out, "reference", &evidence->reference);
    print_result(out, "chaos", &evidence->run);

    print(out, "\nChecks\n");
    size_t failed = 0;
    for (size_t id = 0; id < verdict->count; id++) {
        const el_check *check = &verdict->checks[id];
        print(out, "  %-6s  %s\n", check->passed ? "ok" : "FAILED", check->claim);
        if (!check->passed) print(out, "            %s\n", check->finding);
        failed += !check->passed;
    }
    size_t faults = evidence->run.fault_count;
    if (verdict->passed)
        print(out, "\nPASS: after %zu fault%s, the weights equal the undisturbed run's\n", faults,
              el_plural(faults));
    else
        print(out, "\nFAIL: %zu of %zu checks failed\n", failed, verdict->count);
    if (fflush(out) == 0 && !ferror(out)) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot print the report");
}

/* The functions below return NULL for lack of memory, which json_pack passes on. */

static json_t *real_or_null(bool known, double value)
{
    return known ? json_real(value) : json_null();
}

static json_t *appended(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0) return array;
    json_decref(array);
    return NULL;
}

static json_t *with_field(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0) return object;
    json_decref(object);
    return NULL;
}

static json_t *text_or_null(const char *text)
{
    return text ? el_json_string(text) : json_null();
}

static json_t *fault_json(const el_trace *trace, size_t index)
{
    const el_fault *fault = &trace->faults[index];
    const char *point =
        el_fault_class_of(fault->kind)->point_prefix ? el_point_name(fault->point) : NULL;
    bool has_peer = el_fault_is(fault->kind, EL_AT_TWO) ||
                    (fault->kind == EL_POISON_BATCH && fault->peer_worker);
    const char *peer = has_peer ? trace->nodes[fault->peer].name : NULL;
    el_training_pause pause = {0};
    bool known = el_training_pause_measure(trace, fault, &pause);
    return json_pack("{ss ss sf sI sI sI so so sb so so so so}", "kind", el_fault_name(fault->kind),
                     "victim", el_trace_victim(trace, fault), "time", fault->time, "step",
                     (json_int_t)fault->step, "nodes_before", (json_int_t)fault->nodes_before,
                     "nodes_after", (json_int_t)fault->nodes_after, "pause_ms",
                     real_or_null(known, 1000 * pause.seconds), "pause_steps",
                     real_or_null(known, pause.steps), "with_evaluation", pause.includes_evaluation,
                     "point", text_or_null(point), "peer", text_or_null(peer), "noticed",
                     text_or_null(el_fault_detection(trace, index)), "whole_after_ms",
                     real_or_null(fault->end_time > 0, 1000 * (fault->end_time - fault->time)));
}

static json_t *faults_json(const el_trace *trace)
{
    json_t *faults = json_array();
    for (size_t i = 0; i < trace->fault_count; i++)
        faults = appended(faults, fault_json(trace, i));
    return faults;
}

static json_t *medians_json(const el_trace *trace)
{
    json_t *medians = json_object();
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++) {
        el_median_pause median;
        el_error err;
        if (el_training_pause_median(trace, kind, &median, &err) != EL_OK) {
            json_decref(medians);
            return NULL;
        }
        if (median.count == 0) continue;
        medians = with_field(medians, el_fault_name(kind),
                             json_pack("{sI sf sf}", "faults", (json_int_t)median.count, "pause_ms",
                                       1000 * median.seconds, "pause_steps", median.steps));
    }
    return medians;
}

static json_t *result_json(const el_trace *trace)
{
    const char *digest = digest_of(trace);
    return json_pack("{so so}", "digest", *digest ? el_json_string(digest) : json_null(), "top1",
                     real_or_null(*digest && trace->evaluated_step > 0, trace->top1));
}

static json_t *usage_json(const el_trace *trace)
{
    if (trace->sample_count == 0) return json_null();
    json_t *usage = json_object();
    for (el_process_role role = 0; role < EL_PROCESSES; role++) {
        json_t *trends = json_object();
        for (el_measure measure = 0; measure < EL_MEASURES; measure++) {
            el_trend trend = el_usage_trend(trace->samples, trace->sample_count, role, measure);
            trends = with_field(trends, el_measure_name(measure),
                                json_pack("{sI sI sI}", "nodes", (json_int_t)trend.nodes, "early",
                                          (json_int_t)trend.early, "late", (json_int_t)trend.late));
        }
        usage = with_field(usage, el_process_role_name(role), trends);
    }
    return usage;
}

static json_t *checks_json(const el_chaos_verdict *verdict)
{
    json_t *checks = json_object();
    for (size_t id = 0; id < verdict->count; id++) {
        const el_check *check = &verdict->checks[id];
        checks = with_field(checks, check->name,
                            json_pack("{sb so}", "passed", check->passed, "finding",
                                      el_json_string(check->finding)));
    }
    return checks;
}

el_status el_write_json_report(const char *path, const el_evidence *evidence,
                               const el_chaos_verdict *verdict, el_error *err)
{
    const el_trace *run = &evidence->run;
    json_t *report = json_pack("{sb so so so so so so}", "passed", verdict->passed, "checks",
                               checks_json(verdict), "reference", result_json(&evidence->reference),
                               "chaos", result_json(run), "medians", medians_json(run), "survivor",
                               usage_json(run), "faults", faults_json(run));
    char *text = report ? json_dumps(report, JSON_INDENT(2) | JSON_REAL_PRECISION(15)) : NULL;
    json_decref(report);
    if (!text) return el_fail_nomem(err, "writing the report");
    size_t length = strlen(text);
    text[length] = '\n';
    el_status status = el_replace_file(path, text, length + 1, err);
    free(text);
    return status;
}
