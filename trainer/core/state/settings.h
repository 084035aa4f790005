/* What tells one job from another: whatever decides the result, and what else peers must agree on.
 *
 * A `run` is the JSON object in which a checkpoint or a peer describes its job and its progress. */
#ifndef EL_CORE_STATE_SETTINGS_H
#define EL_CORE_STATE_SETTINGS_H

#include <jansson.h>
#include <limits.h>

#include "trainer/core/state/score.h"

/* Of the keys that a run records in its "settings". A run that names none has version 1. */
enum { EL_SETTINGS_VERSION = 2 };

typedef struct {
    el_plan plan;
    json_t *values; /* a flat object, which checkpoints must agree on */
    char *numerics;
    json_t *class_names;        /* or NULL */
    char start[PATH_MAX + 512]; /* "resume PATH" or "load PATH" with its options, or "" */
    el_scoring scoring;
    double max_seconds; /* 0 for no limit */
    uint64_t checkpoint_replicas;
    uint64_t skip_nonfinite;
    uint64_t cross_check_every; /* steps; 0 for never */
    bool roll_back, keep_best, keep_history, parameter_server;
    bool on_gpu, fell_back_to_cpu;
    bool accept_changes;
    bool evaluate_only;
    elastic_option_names option_names;
} el_settings;

/* el_settings_deinit must follow even if this fails, and accepts zeroed settings. */
el_status el_settings_init(el_settings *settings, const elastic_config *config, el_error *err);
void el_settings_deinit(el_settings *settings);

/* Refuses to go on with a run that had other settings, or a GPU that we lack. */
el_status el_settings_check(const el_settings *settings, const json_t *run, const char *path,
                            el_error *err);
/* How far that run has come, by our plan. False if it does not say. */
bool el_settings_read_progress(const el_settings *settings, const json_t *run, el_progress *out);
/* As elastic_state's changed_settings, but an empty object if there are none. */
el_status el_settings_changes(const el_settings *settings, const json_t *run, json_t **out,
                              el_error *err);
/* A file that was not there when that run began is its output, so its contents cease to count. */
void el_settings_follow_run(el_settings *settings, const json_t *run);
/* EL_INVALID if the agent could not be told of them. It has tighter limits of its own. */
el_status el_settings_check_sendable(const el_settings *settings, el_error *err);
/* What peers must agree on, which is more than checkpoints must. NULL if out of memory. */
json_t *el_settings_for_peers(const el_settings *settings);

#endif
