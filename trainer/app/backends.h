/* The one place that knows which back ends there are, and chooses among them. */
#ifndef EL_TRAINER_APP_BACKENDS_H
#define EL_TRAINER_APP_BACKENDS_H

#include "elastic.h"
#include "trainer/backend/cuda.h"

typedef enum { EL_DEVICE_AUTO, EL_DEVICE_CPU, EL_DEVICE_CUDA } el_device_wish;

typedef struct {
    const el_cuda_ops_module *cuda; /* NULL for the CPU */
    el_gpus gpus;
} el_device_choice;

/* Takes the value of --device. */
el_status el_device_parse(const char *text, el_device_wish *out, el_error *err);
/* Opens no device yet. For EL_DEVICE_AUTO it says what it chose, and why. */
el_status el_device_choose(el_device_wish wish, el_device_choice *out, el_error *err);
/* Writes the choice as JSON, for an agent: {"device": "cuda", "gpus": 8}. */
el_status el_device_report(const el_device_choice *choice, const char *path, el_error *err);

/* A node's workers take its GPUs in turn. `precision` is as the job file has it. */
el_status el_backend_open(const el_device_choice *choice, const char *precision, el_backend **out,
                          el_error *err);
/* Its kind of memory, as libelastic names it. */
elastic_memory el_backend_public_memory(const el_backend *backend);
/* For one of el_precision_names. */
el_precision el_precision_named(const char *name);

#endif
