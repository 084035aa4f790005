/* Usage: jpeg JOB.json train|test EPOCH
 *
 * Loads each sample of that set into micro-batches, as one loader thread does, first to warm up and
 * then again. Prints the images per second of processor time in the second pass. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/base/log.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "trainer/job/job_file.h"

typedef struct {
    const el_dataset *dataset;
    el_split split;
    size_t batch;
    float *images;
} loader;

static el_status load_all(const loader *self, uint64_t key, el_error *err)
{
    const el_dataset_info *info = el_dataset_describe(self->dataset);
    for (size_t i = 0; i < info->samples[self->split]; i++) {
        int32_t label;
        float *image = self->images + i % self->batch * el_image_values(info->shape);
        EL_TRY(el_dataset_try(self->dataset, (el_sample){self->split, i, el_random(key, i), false},
                              image, &label, err));
    }
    return EL_OK;
}

static el_status time_loading(const loader *self, uint64_t epoch, el_error *err)
{
    EL_TRY(load_all(self, el_random(epoch, 0), err));
    clock_t start = clock();
    EL_TRY(load_all(self, el_random(epoch, 1), err));
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    if (start == (clock_t)-1 || seconds <= 0) return el_fail(err, EL_IO, "the clock stands still");
    size_t samples = el_dataset_describe(self->dataset)->samples[self->split];
    if (printf("%f\n", (double)samples / seconds) > 0) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot write");
}

static el_status measure(loader self, uint64_t epoch, el_error *err)
{
    size_t values = el_image_values(el_dataset_describe(self.dataset)->shape);
    self.images = calloc(self.batch * values, sizeof *self.images);
    if (!self.images) return el_fail_nomem(err, "making room for a micro-batch");
    el_status status = time_loading(&self, epoch, err);
    free(self.images);
    return status;
}

int main(int argc, char **argv)
{
    int64_t epoch;
    if (argc != 4 || !el_parse_integer(argv[3], &epoch)) return EL_EXIT_BAD_INPUT;
    static el_job_file job;
    el_error err;
    el_dataset *dataset = NULL;
    el_split split = el_same(argv[2], "train") ? EL_TRAIN_SET : EL_TEST_SET;
    el_status status = el_job_file_load(&job, argv[1], NULL, &(el_words){0}, &err);
    if (status == EL_OK) status = el_dataset_open(&job.data, &dataset, &err);
    if (status == EL_OK) status = el_dataset_load(dataset, &err);
    if (status == EL_OK)
        status = measure((loader){dataset, split, job.batch.micro, NULL}, (uint64_t)epoch, &err);
    el_dataset_close(dataset);
    return status == EL_OK ? EXIT_SUCCESS : el_report_error(&err);
}
