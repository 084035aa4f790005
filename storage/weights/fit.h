/* Puts weights from anywhere into a model, or refuses them with the differences. */
#ifndef EL_WEIGHTS_FIT_H
#define EL_WEIGHTS_FIT_H

#include "storage/weights/weights.h"

typedef struct {
    const char *head;    /* the layer that may be missing or differ; or NULL */
    const char *allowed; /* shell patterns, with commas between, for others that may; or NULL */
    const char *allowed_option; /* how the user gives those; NULL for --allow-mismatch */
    bool needs_head;            /* then even that must fit */
    bool renews_head;           /* or else it is left out although it fits */
    bool with_optimizer;
    /* NULL, or for each of the model's tensors the index of the first that shares its memory. Such
     * tied tensors are one: any of their names fills them all, and two must not differ. */
    const size_t *tied_to;
} el_fit_rules;

typedef struct {
    size_t loaded;
    char prefix[EL_NAME_TEXT_BYTES]; /* with its dot */
    const char *converted_from;      /* an element type, or NULL */
    el_shown_names left_out;         /* of the weights */
    el_shown_names kept;             /* of the model: these keep their initial values */
    size_t new_counters;             /* so do these batch counters, which old files lack */
    size_t optimizer_loaded;         /* parameters, each with all of its slots */
    size_t optimizer_kept;
    const char *other_optimizer; /* the stored one's kind, if that is not the model's; or NULL */
} el_fit_report;

/* Overwrites the tensors of `model` for which the weights have values. After a failure it is
 * only fit to be released. The weights may lose tensors that the model has no use for. */
el_status el_weights_fit(el_weights *weights, const el_fit_rules *rules, el_snapshot *model,
                         el_fit_report *out, el_error *err);

#endif
