/* The memory that one worker will take, worked out before any is allocated. It leaves out the
 * libraries themselves, and on a CPU their kernels' scratch memory. */
#ifndef EL_TRAINER_APP_FOOTPRINT_H
#define EL_TRAINER_APP_FOOTPRINT_H

#include "trainer/app/backends.h"
#include "trainer/app/recipe.h"

/* In bytes. */
typedef struct {
    bool on_gpu;
    size_t threads; /* that will compute */
    /* On the computing device. */
    size_t weights, optimizer, sums;
    size_t activations;                /* of all threads */
    size_t packed_copies;              /* of weights, in the kernels' layouts */
    size_t workspace, arriving_images; /* on a GPU */
    /* On the host. */
    size_t data, loading;
    size_t saving; /* for a worker that saves alone; a group shares it out */
} el_footprint;

el_status el_footprint_of(const el_recipe *recipe, bool on_gpu, size_t threads, el_footprint *out,
                          el_error *err);
/* Adds what only that GPU's back end can tell: the copies, the workspace, the arriving images and
 * what the operations keep beside the activations. */
el_status el_footprint_ask_gpu(el_footprint *footprint, const el_recipe *recipe,
                               const el_device_choice *device, el_error *err);
/* All that is on the GPU; for a CPU, all of it. */
size_t el_footprint_on_device(const el_footprint *footprint);

#endif
