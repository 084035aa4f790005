/* Which evaluation is a run's best. `metrics` is the object that elastic_report has filled, and a
 * `record` is an evaluation as the state and its checkpoints keep it. */
#ifndef EL_CORE_STATE_SCORE_H
#define EL_CORE_STATE_SCORE_H

#include <jansson.h>

#include "common/base/error.h"
#include "trainer/core/sum/plan.h"

typedef struct {
    char *metric; /* NULL for the first that is reported */
    bool lowest;
} el_scoring;

/* Whether a record was scored by our metric, in our direction. */
bool el_score_is_comparable(const el_scoring *scoring, const json_t *record);
/* Whether these metrics beat `best`, a record or NULL. If so, *out is their score. */
bool el_score_beats(const el_scoring *scoring, json_t *metrics, const json_t *best, double *out);
/* EL_INVALID if the metric that counts is not among them. */
el_status el_score_make_record(const el_scoring *scoring, json_t *metrics,
                               const el_progress *progress, uint64_t samples, json_t **out,
                               el_error *err);
elastic_score el_score_of_record(const json_t *record);

#endif
