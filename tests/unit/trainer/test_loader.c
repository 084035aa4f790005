/* The loader, driven by a real job of one rank. */
#include "pictures.h"

#include <stdatomic.h>

#include "common/base/clock.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "trainer/app/loader.h"
#include "trainer/app/thread_pool.h"
#include "trainer/backend/cpu/cpu.h"

/* Images are large enough for several threads to share a micro-batch. */
enum { TRAIN = 23, TEST = 7, MICRO = 3, EPOCHS = 3, SIDE = 112, VALUES = 3 * SIDE * SIDE };
enum { AHEAD = 16, TIMEOUT_MS = 120000 };

static atomic_size_t tries;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
el_status __real_el_dataset_try(const el_dataset *dataset, el_sample sample, void *image,
                                int32_t *label, el_error *err);
el_status __wrap_el_dataset_try(const el_dataset *dataset, el_sample sample, void *image,
                                int32_t *label, el_error *err);

el_status __wrap_el_dataset_try(const el_dataset *dataset, el_sample sample, void *image,
                                int32_t *label, el_error *err)
{
    tries++;
    return __real_el_dataset_try(dataset, sample, image, label, err);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

typedef struct {
    el_data_config config;
    el_dataset *dataset;
    el_loader *loader;
    elastic_job *job;
    el_split split;
    bool surprises; /* ask for each micro-batch again, and for some that are never foreseen */
    bool waits;     /* for the loaders, after the first micro-batch */
    atomic_size_t samples;
} rig;

static elastic_status describe(void *user, elastic_state *out, elastic_error *err)
{
    (void)user;
    (void)err;
    static const float weight;
    static const elastic_tensor tensor = {"weight", "F32", .data = &weight};
    *out = (elastic_state){.tensors = &tensor, .tensor_count = 1};
    return ELASTIC_OK;
}

static elastic_status adopt(void *user, const elastic_state *state, bool weights_only,
                            elastic_error *err)
{
    (void)user;
    (void)state;
    (void)weights_only;
    (void)err;
    return ELASTIC_OK;
}

static void open_job(rig *self, const char *folder)
{
    static const elastic_sum sum = {"count", 1, ELASTIC_TOTAL};
    el_path work = path_in(folder, ".work");
    elastic_config config = {.size = sizeof config,
                             .work_dir = work.text,
                             .callbacks = {describe, adopt, NULL},
                             .settings = "{}",
                             .numerics = "test",
                             .epochs = EPOCHS,
                             .train_samples = TRAIN,
                             .test_samples = TEST,
                             .global_batch = 11,
                             .micro_batch = MICRO,
                             .train_sums = &sum,
                             .train_sum_count = 1,
                             .test_sums = &sum,
                             .test_sum_count = 1};
    elastic_error err;
    if (elastic_open(&config, &self->job, &err) != ELASTIC_OK) fail_msg("%s", err.message);
}

static void open_data(rig *self, const char *folder)
{
    for (int i = 0; i < TRAIN + TEST; i++) {
        char name[32];
        el_format(name, sizeof name, "%s/%d/%d.bmp", i < TRAIN ? "train" : "val", i % 3, i);
        write_picture(folder, name, (uint8_t)(5 * i));
    }
    write_bytes(folder, "train/1/4.bmp", "", 0);
    self->config = folder_config(folder);
    self->config.bad_image_limit = 1;
    const el_transforms crop = {{{EL_TRANSFORM_RANDOM_CROP, .size = {SIDE, SIDE}}}, 1};
    self->config.transforms[EL_TRAIN_SET] = self->config.transforms[EL_TEST_SET] = crop;
    self->dataset = load_dataset(&self->config);
}

/* Runs on other threads, where cmocka cannot fail a test. */
static el_status check(rig *self, size_t consumer, const elastic_micro *micro, el_error *err)
{
    el_image_batch batch;
    EL_TRY(el_loader_take(self->loader, consumer, self->job, self->split, micro, &batch, err));
    for (size_t i = 0; i < micro->samples; i++) {
        float image[VALUES];
        int32_t label;
        el_sample sample = {self->split, elastic_sample(self->job, micro, i),
                            el_random(el_random_named(micro->seed, "transforms"), i), false};
        EL_TRY(el_dataset_sample(self->dataset, sample, image, &label, err));
        bool same = label == batch.labels[i];
        for (size_t j = 0; j < VALUES; j++)
            same &= image[j] == ((const float *)batch.images)[i * VALUES + j];
        if (!same) return el_fail(err, EL_INVALID, "sample %zu is wrong", sample.index);
    }
    self->samples += micro->samples;
    return EL_OK;
}

static el_status consume(void *user, size_t consumer, el_error *err)
{
    rig *self = user;
    for (elastic_micro micro; elastic_take(self->job, &micro);) {
        EL_TRY(check(self, consumer, &micro, err));
        for (uint64_t end_ms = el_now_ms() + TIMEOUT_MS; self->waits && tries < 2 * AHEAD;) {
            if (el_now_ms() > end_ms) return el_fail(err, EL_INVALID, "nothing is loaded ahead");
            el_sleep_seconds(0.001);
        }
        elastic_micro other = micro;
        other.seed++;
        if (self->surprises) EL_TRY(check(self, consumer, &other, err));
        if (self->surprises) EL_TRY(check(self, consumer, &micro, err));
        elastic_add(self->job, &micro, 0, &(float){1});
    }
    return EL_OK;
}

static void run_job(rig *self, const char *folder, size_t consumers, size_t loaders)
{
    el_error err;
    el_thread_pool *pool;
    tries = 0;
    open_data(self, folder);
    el_loader_config config = {.dataset = self->dataset,
                               .sample_limit = MICRO,
                               .consumers = consumers,
                               .loader_threads = loaders,
                               .on_cpu = true};
    size_t image_bytes = (consumers + AHEAD) * MICRO * VALUES * sizeof(float);
    assert_in_range(el_loader_bytes(&config), image_bytes, image_bytes + 1000);
    el_backend *backend;
    assert_ok(el_cpu_create(EL_FP32, &backend, &err));
    assert_ok(el_loader_create(&config, backend, &self->loader, &err));
    assert_ok(el_thread_pool_create(consumers, &pool, &err));
    open_job(self, folder);
    for (;;) {
        elastic_task task;
        elastic_error cause;
        assert_int_equal(elastic_next(self->job, &task, &cause), ELASTIC_OK);
        if (task.kind == ELASTIC_FINISHED) break;
        self->split = task.kind == ELASTIC_TRAIN ? EL_TRAIN_SET : EL_TEST_SET;
        assert_ok(el_thread_pool_run(pool, consume, self, &err));
        assert_int_equal(elastic_commit(self->job, &(bool){false}, &cause), ELASTIC_OK);
    }
    assert_true(self->samples >= EPOCHS * (TRAIN + TEST));
    elastic_close(self->job);
    el_thread_pool_destroy(pool);
    el_loader_destroy(self->loader);
    el_backend_destroy(backend);
    el_dataset_close(self->dataset);
}

static void samples_are_loaded_ahead_and_none_in_vain(void **state)
{
    rig self = {.waits = true};
    run_job(&self, *state, 1, 2);
    assert_int_equal(tries, self.samples);
}

static void wrong_guesses_and_many_threads_change_nothing(void **state)
{
    rig self = {.surprises = true};
    run_job(&self, *state, 3, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        folder_test(samples_are_loaded_ahead_and_none_in_vain),
        folder_test(wrong_guesses_and_many_threads_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
