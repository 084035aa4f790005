#include "trainer/app/trainer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "trainer/app/arguments.h"
#include "trainer/app/dry_run.h"
#include "trainer/app/footprint.h"
#include "trainer/app/fresh_check.h"
#include "trainer/app/replica.h"
#include "trainer/app/signals.h"
#include "trainer/app/starting_point.h"
#include "trainer/app/training_loop.h"
#include "trainer/bridge/errors.h"
#include "trainer/job/settings.h"

/* Each part is NULL until it has been made. */
typedef struct {
    el_arguments arguments;
    el_signals signals;
    el_recipe recipe;
    char *settings;
    char numerics[EL_NUMERICS_BYTES + 64];
    el_device_choice device;
    el_backend *backend;
    el_model *model;
    el_optimizer *optimizer;
    el_replica *replica;
    el_compute_threads *compute;
    elastic_job *job;
    el_reporter *reporter;
} trainer;

static el_status choose_device(trainer *self, el_error *err)
{
    const char *report = self->arguments.device_report;
    EL_TRY(el_device_choose(self->arguments.device, &self->device, err));
    return report ? el_device_report(&self->device, report, err) : EL_OK;
}

/* All that is slow comes before the job is opened, so that a group never waits for it. */
static el_status get_ready(trainer *self, el_error *err)
{
    const el_recipe *recipe = &self->recipe;
    EL_TRY(el_dataset_load(recipe->dataset, err));
    EL_TRY(el_job_file_settings(&recipe->file, recipe->data, &self->settings, err));
    EL_TRY(choose_device(self, err));
    EL_TRY(el_backend_open(&self->device, recipe->file.precision, &self->backend, err));
    el_format(self->numerics, sizeof self->numerics, "Elastic Train %s, %s", ELASTIC_VERSION,
              self->backend->numerics);
    EL_TRY(el_model_create(recipe->graph, self->backend, recipe->file.seed, &self->model, err));
    EL_TRY(el_optimizer_create(self->model, &recipe->file.optimizer, &self->optimizer, err));
    EL_TRY(el_replica_create(self->model, self->optimizer, &self->replica, err));
    return el_compute_threads_create(recipe, self->model, self->arguments.threads, &self->compute,
                                     err);
}

static elastic_config configure(const trainer *self)
{
    const el_arguments *arguments = &self->arguments;
    const el_job_file *file = &self->recipe.file;
    elastic_config config = {
        .size = sizeof config,
        .work_dir = arguments->work_dir.text,
        .callbacks = el_replica_callbacks(self->replica),
        .place = el_replica_place,
        .memory = el_backend_public_memory(self->backend),
        .settings = self->settings,
        .numerics = self->numerics,
        .seed = file->seed,
        .epochs = file->epochs,
        .train_samples = self->recipe.data->samples[EL_TRAIN_SET],
        .test_samples = self->recipe.data->samples[EL_TEST_SET],
        .global_batch = file->batch.global,
        .micro_batch = file->batch.micro,
        .smallest_micro_batch = self->recipe.smallest_micro_batch,
        .drop_last = file->batch.drop_last && !arguments->evaluate,
        .save_every_steps = file->checkpoint.every_steps,
        .save_every_epochs = file->checkpoint.every_epochs,
        .save_every_seconds = file->checkpoint.every_seconds,
        .keep_checkpoints = file->checkpoint.keep,
        .keep_best = file->checkpoint.keep_best,
        .keep_history = true,
        .skip_nonfinite = file->skip_nonfinite,
        .cross_check_every = file->cross_check_every > 0 ? file->cross_check_every : ELASTIC_NEVER,
        .roll_back = file->roll_back,
        .parameter_server = el_same(file->reduce, "parameter-server"),
        .checkpoint_replicas = file->checkpoint.replicas,
        .accept_changes = arguments->accept_changes,
        .fresh = arguments->fresh,
        .evaluate_only = arguments->evaluate,
        .cuda_device = self->backend->gpu,
        .cuda_stream = self->backend->stream,
        .class_names = self->recipe.data->class_names,
        .class_count = self->recipe.data->class_name_count,
        .fell_back_to_cpu = arguments->device == EL_DEVICE_AUTO && !self->device.cuda,
    };
    el_starting_point_configure(arguments, &self->recipe, &config);
    el_compute_threads_declare_sums(self->compute, &config);
    return config;
}

static el_status measure(const trainer *self, el_footprint *out, el_error *err)
{
    return el_footprint_of(&self->recipe, self->device.cuda != NULL, self->arguments.threads, out,
                           err);
}

static el_status dry_run(trainer *self, el_error *err)
{
    el_footprint footprint;
    EL_TRY(choose_device(self, err));
    EL_TRY(measure(self, &footprint, err));
    if (self->device.cuda)
        EL_TRY(el_footprint_ask_gpu(&footprint, &self->recipe, &self->device, err));
    return el_dry_run_print(&self->recipe, &footprint, err);
}

static el_status run(trainer *self, bool *left, el_error *err)
{
    const el_arguments *arguments = &self->arguments;
    EL_TRY(el_recipe_init(&self->recipe, arguments, err));
    /* An agent checks the job once, before it starts its workers. */
    if (arguments->check || !arguments->job_copy) el_starting_point_warn(arguments, &self->recipe);
    if (arguments->dry_run) return dry_run(self, err);
    if (arguments->check && !arguments->fresh) return choose_device(self, err);
    EL_TRY(get_ready(self, err));
    elastic_config config = configure(self);
    if (arguments->fresh) EL_TRY(el_fresh_check(&config, err));
    if (arguments->check) return EL_OK;

    elastic_error cause;
    EL_TRY(el_error_from_public(elastic_open(&config, &self->job, &cause), &cause, err));
    el_signals_attach(&self->signals, self->job);
    el_footprint footprint;
    EL_TRY(measure(self, &footprint, err));
    el_reporter_config reporting = {
        .planned_bytes = el_footprint_on_device(&footprint),
        .file = &self->recipe.file,
        .job = self->job,
        .work_dir = arguments->work_dir.text,
        .evaluate_only = arguments->evaluate,
        .gpu = self->backend->memory == EL_CUDA_MEMORY ? self->backend->gpu : -1};
    EL_TRY(el_reporter_create(&reporting, &self->reporter, err));
    el_training_loop loop = {&self->recipe, self->model, self->optimizer,
                             self->compute, self->job,   self->reporter};
    return el_training_loop_run(&loop, left, err);
}

static void release(trainer *self)
{
    el_reporter_destroy(self->reporter);
    elastic_close(self->job);
    el_compute_threads_destroy(self->compute);
    el_replica_destroy(self->replica);
    el_optimizer_destroy(self->optimizer);
    el_model_destroy(self->model);
    el_backend_destroy(self->backend);
    free(self->settings);
    el_recipe_deinit(&self->recipe);
}

static void suggest_remedy(const trainer *self, el_error *err)
{
    if (!self->backend || self->backend->memory != EL_CUDA_MEMORY) return;
    el_append(err->message, sizeof err->message,
              "; if the GPU is full and no other process uses it, try model.recompute, or lower "
              "batch.micro (now %" PRIu64
              "), which changes the result and so needs --accept-changes once a run has begun",
              self->recipe.file.batch.micro);
}

static int fail(el_status status, const el_error *err)
{
    elastic_error library_err;
    el_error_to_public(status, err, &library_err);
    return elastic_fail(&library_err);
}

int el_trainer_main(int argc, char **argv)
{
    trainer self = {0};
    el_error err;
    el_status status = el_arguments_parse(&self.arguments, argc, argv, &err);
    if (status == EL_OK && self.arguments.answered) return EL_EXIT_FINISHED;
    if (status == EL_OK) status = el_signals_start(&self.signals, &err);
    if (status != EL_OK) return fail(status, &err);

    bool left = false;
    status = run(&self, &left, &err);
    el_signals_stop(&self.signals);
    int code = left ? ELASTIC_EXIT_LEFT : EL_EXIT_FINISHED;
    if (status == EL_NOMEM) suggest_remedy(&self, &err);
    if (status != EL_OK) code = fail(status, &err);
    /* Giving anything back to a lost device can hang, and the peers are waiting for our end. */
    if (status == EL_DEVICE_LOST) _exit(code);
    release(&self);
    return code;
}
