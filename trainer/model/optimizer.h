/* Applies a step's summed yields to a model: gradients by PyTorch's SGD or AdamW, and statistics as
 * its batch norm would. Frozen layers have no part in it. */
#ifndef EL_MODEL_OPTIMIZER_H
#define EL_MODEL_OPTIMIZER_H

#include "trainer/model/model.h"

typedef struct {
    const char *name; /* "sgd" or "adamw" */
    double lr;        /* before the schedule */
    double weight_decay;
    double clip_norm; /* 0 for no clipping */
    double momentum;
    bool nesterov;
    double betas[2], eps;
} el_optimizer_config;

enum { EL_SLOTS_LIMIT = 3 };

/* A piece of the optimizer's state for one parameter. It starts as zeros. */
typedef struct {
    const char *name; /* as PyTorch has it */
    bool is_count; /* one float in host memory; otherwise like the parameter, in back-end memory */
    float *values;
} el_optimizer_slot;

typedef struct el_optimizer el_optimizer;

/* The back-end memory that its state takes. */
size_t el_optimizer_bytes(const el_graph *graph, const el_optimizer_config *config);
/* Borrows the model. */
el_status el_optimizer_create(el_model *model, const el_optimizer_config *config,
                              el_optimizer **out, el_error *err);
void el_optimizer_destroy(el_optimizer *optimizer);

/* The state for one of the graph's gradients. Returns how many slots it has. */
size_t el_optimizer_slots(const el_optimizer *optimizer, size_t gradient,
                          el_optimizer_slot out[EL_SLOTS_LIMIT]);

/* `yields` has them all, end to end in back-end memory. Only clipping waits for the device. */
el_status el_optimizer_step(el_optimizer *optimizer, const float *yields, double rate,
                            el_error *err);

#endif
