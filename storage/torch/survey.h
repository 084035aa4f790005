/* Finds what a PyTorch file holds: the places with tensors, the optimizers and the scheduler. */
#ifndef EL_TORCH_SURVEY_H
#define EL_TORCH_SURVEY_H

#include "storage/torch/value.h"
#include "storage/weights/weights.h"

enum { EL_PLACE_LIMIT = 64, EL_OPTIMIZER_LIMIT = 8, EL_NESTING_LIMIT = 64 };

/* A module with tensors, a tensor, or a container that has tensors as its own items. */
typedef struct {
    el_py value;
    char key[EL_NAME_TEXT_BYTES]; /* the keys that lead to it, joined by '/' */
    bool like_model;              /* by its tensors' names */
    size_t tensors;
    size_t named_tensors; /* those named like a model's */
} el_place;

typedef struct {
    el_place places[EL_PLACE_LIMIT]; /* once this is full, those like a model displace others */
    size_t place_count;
    el_py optimizers[EL_OPTIMIZER_LIMIT];
    size_t optimizer_count;
    el_py scheduler;
    bool too_deep;   /* something was passed over for that */
    bool has_arrays; /* NumPy's */
    bool has_empty_script;
} el_survey;

/* Once for each file, as it marks the nodes. */
void el_survey_take(el_survey *survey, el_py root);
/* The model's place, or EL_INVALID with a list of the candidates. Between an online network and its
 * target, `prefer_online` decides. */
el_status el_survey_choose(const el_survey *survey, bool prefer_online, const el_place **out,
                           el_error *err);
/* The keys of the places like a model, but for `except`, or else of all. */
void el_survey_list(const el_survey *survey, el_py except, char *out, size_t size);

/* The containers that a key has led through, the outermost first. Zero is an empty one. */
typedef struct {
    el_py containers[EL_NESTING_LIMIT];
    size_t count;
} el_trail;

/* Follows as much of `key` as leads through containers, and returns the rest. */
const char *el_follow_key(el_py *value, const char *key, el_trail *trail);
/* How an item of a container is written in keys and names. */
void el_spell_key(el_py container, size_t index, char out[EL_PY_TEXT_LIMIT]);
/* The dict of an nn.Module's attributes; None for any other value. */
el_py el_torch_module_attributes(el_py value);
bool el_is_optimizer(el_py contents);
bool el_has_model_names(el_py container);

#endif
