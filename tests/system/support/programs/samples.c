/* Usage: samples JOB.json train|test DRAWS
 *
 * Prints a line of JSON about the job's data, and then each sample of that set DRAWS times, as a
 * 32-bit label and its floats. With no draws, this times the listing. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "trainer/job/job_file.h"

static el_status print_samples(const el_dataset *dataset, el_split split, size_t draws,
                               el_error *err)
{
    const el_dataset_info *info = el_dataset_describe(dataset);
    printf("{\"format\": \"%s\", \"samples\": %zu, \"classes\": %zu, \"shape\": [%zu, %zu, %zu], "
           "\"digest\": \"%016" PRIx64 "\"}\n",
           info->format, info->samples[split], info->classes, info->shape.channels,
           info->shape.height, info->shape.width, info->digest);
    size_t values = el_image_values(info->shape);
    float *image = calloc(values, sizeof *image);
    el_status status = image ? EL_OK : el_fail_nomem(err, "reading an image");
    for (size_t i = 0; status == EL_OK && i < info->samples[split] * draws; i++) {
        int32_t label;
        status =
            el_dataset_sample(dataset, (el_sample){split, i / draws, i, false}, image, &label, err);
        if (status == EL_OK && (fwrite(&label, sizeof label, 1, stdout) != 1 ||
                                fwrite(image, sizeof *image, values, stdout) != values))
            status = el_fail_errno(err, EL_IO, "cannot write");
    }
    free(image);
    return status;
}

int main(int argc, char **argv)
{
    int64_t draws;
    if (argc != 4 || !el_parse_integer(argv[3], &draws) || draws < 0) return EL_EXIT_BAD_INPUT;
    static el_job_file job;
    el_error err;
    el_dataset *dataset = NULL;
    el_split split = el_same(argv[2], "train") ? EL_TRAIN_SET : EL_TEST_SET;
    el_status status = el_job_file_load(&job, argv[1], NULL, &(el_words){0}, &err);
    if (status == EL_OK) status = el_dataset_open(&job.data, &dataset, &err);
    if (status == EL_OK) status = el_dataset_load(dataset, &err);
    if (status == EL_OK) status = print_samples(dataset, split, (size_t)draws, &err);
    el_dataset_close(dataset);
    return status == EL_OK ? EXIT_SUCCESS : el_report_error(&err);
}
