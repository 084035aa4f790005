#include "trainer/core/state/score.h"

#include "common/base/json.h"
#include "common/base/text.h"

/* The metric that counts, as an iterator, or NULL. */
static void *find_score(const el_scoring *scoring, json_t *metrics)
{
    return scoring->metric ? json_object_iter_at(metrics, scoring->metric)
                           : json_object_iter(metrics);
}

/* One that does not name its metric took the highest of its first, and has that value twice. */
static bool is_scored_by(const json_t *record, const char *metric, bool lowest)
{
    const char *named = el_json_text(record, "score_metric");
    if (el_json_flag(record, "score_is_lowest") != lowest) return false;
    if (!metric) return true;
    if (*named) return el_same(named, metric);
    return json_equal(json_object_get(record, metric), json_object_get(record, "score"));
}

bool el_score_is_comparable(const el_scoring *scoring, const json_t *record)
{
    return is_scored_by(record, scoring->metric, scoring->lowest);
}

bool el_score_beats(const el_scoring *scoring, json_t *metrics, const json_t *best, double *out)
{
    void *score = find_score(scoring, metrics);
    if (!json_is_number(json_object_iter_value(score))) return false;
    *out = json_number_value(json_object_iter_value(score));
    /* Which metric comes first shows only now. */
    if (!best || !is_scored_by(best, json_object_iter_key(score), scoring->lowest)) return true;
    double to_beat = el_json_real(best, "score");
    return scoring->lowest ? *out < to_beat : *out > to_beat;
}

el_status el_score_make_record(const el_scoring *scoring, json_t *metrics,
                               const el_progress *progress, uint64_t samples, json_t **out,
                               el_error *err)
{
    void *score = find_score(scoring, metrics);
    if (scoring->metric && !score)
        return el_fail(err, EL_INVALID,
                       "the best evaluation is to be picked by \"%s\", but none of this one's "
                       "metrics has that name",
                       scoring->metric);
    json_t *record = json_pack("{s:I, s:I, s:I}", "step", (json_int_t)progress->step, "epoch",
                               (json_int_t)progress->epoch, "samples", (json_int_t)samples);
    if (json_object_update_missing(record, metrics) != 0 ||
        (score && json_object_update_new(
                      record, json_pack("{s:O, s:s, s:b}", "score", json_object_iter_value(score),
                                        "score_metric", json_object_iter_key(score),
                                        "score_is_lowest", scoring->lowest)) != 0)) {
        json_decref(record);
        return el_fail_nomem(err, "recording an evaluation");
    }
    *out = record;
    return EL_OK;
}

elastic_score el_score_of_record(const json_t *record)
{
    return (elastic_score){(uint64_t)el_json_integer(record, "step"),
                           (uint64_t)el_json_integer(record, "epoch"),
                           el_json_real(record, "score")};
}
