/* The job file, checked, with its overrides applied and its defaults filled in. docs/job-file.md
 * describes the keys. */
#ifndef EL_TRAINER_JOB_JOB_FILE_H
#define EL_TRAINER_JOB_JOB_FILE_H

#include <jansson.h>

#include "common/cli/options.h"
#include "trainer/data/dataset.h"
#include "trainer/model/optimizer.h"

typedef struct {
    struct {
        char name[64];
        el_path weights; /* this and the next two are "" if not given */
        char weights_key[400];
        char allow_mismatch[1024];
        json_t *layers, *freeze; /* lists within `given`, or NULL; network.h reads them */
        double head_std;         /* 0 if not given */
        bool recompute;
    } model;
    el_data_config data;     /* with model.channels and model.classes */
    uint64_t loader_threads; /* 0 to choose */
    struct {
        uint64_t global, micro;
        bool drop_last;
    } batch;
    struct {
        double label_smoothing;
    } loss;
    el_optimizer_config optimizer;
    struct {
        const char *name, *per;
        uint64_t epochs; /* 0 to follow the job's */
        uint64_t step_size;
        json_t *milestones; /* a list of whole numbers within `given`, or NULL */
        double gamma, min_lr;
        uint64_t warmup_epochs, warmup_steps;
        double warmup_factor;
    } schedule;
    uint64_t epochs, seed;
    uint64_t skip_nonfinite, cross_check_every;
    bool roll_back;
    const char *precision, *reduce;
    struct {
        uint64_t every_steps, every_epochs, keep, replicas;
        double every_seconds;
        bool keep_best;
    } checkpoint;
    struct {
        uint64_t log_every_steps;
        bool csv, tensorboard;
    } metrics;
    json_t *given; /* the values from the file and --set, by their full keys */
} el_job_file;

/* `overrides` are the KEY=VALUE words of --set, applied in order. Every error is one line that
 * starts with the file, or with --set if that is at fault. `copy`, unless NULL, is read in the
 * file's place, while errors and relative paths still go by `path`. */
el_status el_job_file_load(el_job_file *out, const char *path, const char *copy,
                           const el_words *overrides, el_error *err);

/* Accepts a job of all zeros. */
void el_job_file_deinit(el_job_file *job);
/* A job file with every key that applies, and what the data decides filled in. NULL if out of
 * memory. */
json_t *el_job_file_resolve(const el_job_file *job, const el_dataset_info *data);

/* Puts the file, and --set if it was used, before an error about several settings at once. Returns
 * the error's status. */
el_status el_job_file_prefix_error(const el_job_file *job, el_error *err);

#endif
