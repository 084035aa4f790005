/* Turns libelastic's micro-batches into images and labels. Loader threads prepare those that are
 * likely to come next, in a fixed amount of memory; a wrong guess costs only time. */
#ifndef EL_TRAINER_APP_LOADER_H
#define EL_TRAINER_APP_LOADER_H

#include "elastic.h"
#include "trainer/data/dataset.h"
#include "trainer/model/executor.h"

typedef struct el_loader el_loader;

typedef struct {
    const el_dataset *dataset; /* borrowed */
    size_t sample_limit;       /* of a micro-batch */
    size_t consumers;          /* threads that take micro-batches */
    size_t loader_threads;     /* 0 to choose */
    bool on_cpu;               /* where a consumer is slow, and the model needs the memory */
} el_loader_config;

/* A GPU takes bytes where the transforms allow it, as they are a quarter of the traffic. */
bool el_loader_gives_bytes(const el_loader_config *config);

/* The host memory that such a loader takes, apart from the one image that each thread is decoding.
 * The data set need not be loaded. */
size_t el_loader_bytes(const el_loader_config *config);
/* The images lie in that back end's host memory. */
el_status el_loader_create(const el_loader_config *config, el_backend *backend, el_loader **out,
                           el_error *err);
void el_loader_destroy(el_loader *loader);

/* For a micro-batch that `consumer` has just taken; consumers may call it at the same time. The
 * batch lasts until that consumer's next call. It lacks the test set's bad images, and so may be
 * empty. */
el_status el_loader_take(el_loader *loader, size_t consumer, const elastic_job *job, el_split split,
                         const elastic_micro *micro, el_image_batch *out, el_error *err);

#endif
