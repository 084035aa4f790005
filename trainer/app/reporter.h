/* Tells the user how training goes: on standard error, and in the files of docs/metrics.md. */
#ifndef EL_TRAINER_APP_REPORTER_H
#define EL_TRAINER_APP_REPORTER_H

#include "elastic.h"
#include "trainer/job/job_file.h"

typedef struct el_reporter el_reporter;

/* All of it is borrowed. */
typedef struct {
    const el_job_file *file;
    elastic_job *job;
    const char *work_dir;
    bool evaluate_only;   /* the score is then the program's output */
    int gpu;              /* as CUDA numbers it; -1 on a CPU */
    size_t planned_bytes; /* the memory that the job was planned to take on that device */
} el_reporter_config;

/* Of a committed task, over all ranks. */
typedef struct {
    uint64_t samples; /* that were scored, which bad test images are not */
    double loss;
    double top1, top5; /* percent */
    double rate;       /* of a training step */
    double seconds;    /* that it took this rank, without any wait for a group */
} el_outcome;

el_status el_reporter_create(const el_reporter_config *config, el_reporter **out, el_error *err);
void el_reporter_destroy(el_reporter *reporter);

/* A training step that did not commit. */
void el_reporter_attempt(el_reporter *reporter, double seconds);
/* Call these after the commit and elastic_report, and before the next elastic_next. */
void el_reporter_step(el_reporter *reporter, const elastic_task *task, const el_outcome *outcome);
el_status el_reporter_evaluation(el_reporter *reporter, const elastic_task *task,
                                 const el_outcome *outcome, el_error *err);
/* Call this when elastic_next says that the job is finished. */
void el_reporter_finish(el_reporter *reporter, const elastic_task *task);

#endif
