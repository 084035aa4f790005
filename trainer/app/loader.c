/* Each slot holds one micro-batch, which any threads fill piece by piece. Only consumers call
 * libelastic, so the threads run on through commits and changes of the group, and only consumers
 * deal with a sample that fails, so a guess never warns or stops the job. */
#include "trainer/app/loader.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/machine.h"
#include "common/base/random.h"
#include "common/base/thread.h"

enum {
    AHEAD_BYTES = 256 << 20,
    AHEAD_BYTES_PER_CORE = 64 << 20,
    LEAST_AHEAD = 2,
    MOST_AHEAD = 16,
    USUAL_DECODERS = 8,
    PIECE_VALUES = 1 << 15, /* small images are claimed several at a time */
};

typedef struct {
    el_split split;
    elastic_micro micro; /* of no samples while the slot is free */
    bool held;           /* by a consumer */
    uint64_t round;      /* in which it was last foreseen */
    size_t place;        /* how far ahead it was then */
    size_t claimed;      /* samples */
    size_t fillers;      /* threads that are at work on it */
    uint64_t *indices;
    void *images;
    int32_t *labels;
    bool *failed;
} slot;

struct el_loader {
    el_loader_config config;
    el_backend *backend;
    size_t values, image_bytes; /* of an image */
    bool gives_bytes;
    el_pixel_scale scales[EL_SPLITS];
    size_t ahead;
    pthread_t *threads;
    size_t thread_count;

    pthread_mutex_t lock; /* for all below, but not for the arrays of a claimed piece */
    pthread_cond_t work_came, piece_done;
    bool stopping;
    uint64_t round;
    uint64_t *foreseen_indices;
    slot **held; /* by consumer */
    size_t slot_count;
    slot slots[];
};

static size_t image_values(const el_loader_config *config)
{
    return el_image_values(el_dataset_describe(config->dataset)->shape);
}

bool el_loader_gives_bytes(const el_loader_config *config)
{
    el_norm norms[EL_SPLITS];
    return !config->on_cpu && el_dataset_keeps_bytes(config->dataset, norms);
}

static size_t image_bytes(const el_loader_config *config)
{
    return image_values(config) * (el_loader_gives_bytes(config) ? 1 : sizeof(float));
}

static size_t slot_bytes(const el_loader_config *config)
{
    return config->sample_limit *
           (image_bytes(config) + sizeof(uint64_t) + sizeof(int32_t) + sizeof(bool));
}

/* Ideally a rank's whole next step is loaded while it waits for the sum of this one. */
static size_t slots_ahead(const el_loader_config *config)
{
    size_t bytes = AHEAD_BYTES;
    if (config->on_cpu) bytes = EL_MIN(bytes, config->consumers * AHEAD_BYTES_PER_CORE);
    return EL_MAX(EL_MIN(bytes / slot_bytes(config), MOST_AHEAD), LEAST_AHEAD);
}

size_t el_loader_bytes(const el_loader_config *config)
{
    return (config->consumers + slots_ahead(config)) * slot_bytes(config);
}

static void *image_at(const el_loader *loader, const slot *self, size_t i)
{
    return (uint8_t *)self->images + i * loader->image_bytes;
}

static el_sample sample_of(const el_loader *loader, const slot *self, size_t i)
{
    uint64_t key = el_random(el_random_named(self->micro.seed, "transforms"), i);
    return (el_sample){self->split, self->indices[i], key, loader->gives_bytes};
}

static bool has_unclaimed(const slot *self)
{
    return self->claimed < self->micro.samples;
}

/* Lets go of the lock meanwhile. */
static void fill_piece(el_loader *loader, slot *self)
{
    size_t first = self->claimed;
    size_t end = EL_MIN(first + PIECE_VALUES / loader->values + 1, self->micro.samples);
    self->claimed = end;
    self->fillers++;
    pthread_mutex_unlock(&loader->lock);
    for (size_t i = first; i < end; i++) {
        el_error ignored;
        self->failed[i] =
            el_dataset_try(loader->config.dataset, sample_of(loader, self, i),
                           image_at(loader, self, i), &self->labels[i], &ignored) != EL_OK;
    }
    pthread_mutex_lock(&loader->lock);
    if (--self->fillers == 0) pthread_cond_broadcast(&loader->piece_done);
}

static bool is_needed_sooner(const slot *a, const slot *b)
{
    if (a->held != b->held) return a->held;
    return a->round != b->round ? a->round > b->round : a->place < b->place;
}

/* A slot that is no longer foreseen may be one that another consumer has taken from libelastic and
 * is about to ask for, so it is given up only once each could have had a turn. */
static bool is_stale(const el_loader *loader, const slot *self)
{
    return !self->held && self->round + loader->config.consumers <= loader->round;
}

static void *run_thread(void *argument)
{
    el_loader *loader = argument;
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping) {
        slot *best = NULL;
        for (slot *next = loader->slots; next < loader->slots + loader->slot_count; next++)
            if (has_unclaimed(next) && !is_stale(loader, next) &&
                (!best || is_needed_sooner(next, best)))
                best = next;
        if (best)
            fill_piece(loader, best);
        else
            pthread_cond_wait(&loader->work_came, &loader->lock);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

static slot *find(el_loader *loader, el_split split, const elastic_micro *micro)
{
    for (slot *next = loader->slots; next < loader->slots + loader->slot_count; next++)
        if (next->split == split && next->micro.samples == micro->samples &&
            next->micro.first == micro->first && next->micro.seed == micro->seed && !next->held)
            return next;
    return NULL;
}

/* The one that is least likely to be missed, among those that no thread is using; or NULL. */
static slot *find_spare(el_loader *loader)
{
    slot *spare = NULL;
    for (slot *next = loader->slots; next < loader->slots + loader->slot_count; next++) {
        if (next->held || next->fillers > 0) continue;
        if (next->micro.samples == 0) return next;
        if (!spare || is_needed_sooner(spare, next)) spare = next;
    }
    return spare;
}

static void assign(slot *self, el_split split, const elastic_micro *micro)
{
    self->split = split;
    self->micro = *micro;
    self->claimed = 0;
}

static el_split split_of(const elastic_foreseen *foreseen)
{
    return foreseen->kind == ELASTIC_TRAIN ? EL_TRAIN_SET : EL_TEST_SET;
}

static void mark(const el_loader *loader, slot *self, size_t place)
{
    self->round = loader->round;
    self->place = place;
}

/* What is loaded already is marked first, so that none of it is given up for something nearer. */
static void look_ahead(el_loader *loader, const elastic_job *job)
{
    bool missing[MOST_AHEAD] = {false};
    elastic_foreseen next;
    loader->round++;
    for (size_t place = 0; place < loader->ahead && elastic_foresee(job, place, &next, NULL);
         place++) {
        EL_ASSERT(next.micro.samples <= loader->config.sample_limit);
        slot *known = find(loader, split_of(&next), &next.micro);
        if (known) mark(loader, known, place);
        missing[place] = !known;
    }
    for (size_t place = 0; place < loader->ahead; place++) {
        /* Other consumers may have taken some since, so this can be a later micro-batch. */
        if (!missing[place] || !elastic_foresee(job, place, &next, loader->foreseen_indices) ||
            find(loader, split_of(&next), &next.micro))
            continue;
        slot *spare = find_spare(loader);
        if (!spare || (spare->micro.samples > 0 && !is_stale(loader, spare))) break;
        assign(spare, split_of(&next), &next.micro);
        memcpy(spare->indices, loader->foreseen_indices, next.micro.samples * sizeof(uint64_t));
        mark(loader, spare, place);
    }
    pthread_cond_broadcast(&loader->work_came);
}

/* The slot that the consumer held is free by now and nobody fills it, so there is a spare. */
static slot *hold(el_loader *loader, const elastic_job *job, el_split split,
                  const elastic_micro *micro)
{
    slot *self = find(loader, split, micro);
    if (!self) {
        self = find_spare(loader);
        EL_ASSERT(self);
        assign(self, split, micro);
        for (size_t i = 0; i < micro->samples; i++)
            self->indices[i] = elastic_sample(job, micro, i);
    }
    self->held = true;
    return self;
}

/* Deals with the samples that failed, and closes the gaps of those that are left out. */
static el_status complete(const el_loader *loader, slot *self, el_image_batch *out, el_error *err)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->micro.samples; i++) {
        void *image = image_at(loader, self, i);
        if (self->failed[i])
            EL_TRY(el_dataset_sample(loader->config.dataset, sample_of(loader, self, i), image,
                                     &self->labels[i], err));
        if (self->labels[i] == EL_LEFT_OUT) continue;
        if (kept < i) memcpy(image_at(loader, self, kept), image, loader->image_bytes);
        self->labels[kept++] = self->labels[i];
    }
    *out = (el_image_batch){kept, self->images, self->labels, self->micro.seed,
                            loader->gives_bytes ? &loader->scales[self->split] : NULL};
    return EL_OK;
}

el_status el_loader_take(el_loader *loader, size_t consumer, const elastic_job *job, el_split split,
                         const elastic_micro *micro, el_image_batch *out, el_error *err)
{
    EL_ASSERT(consumer < loader->config.consumers && micro->samples <= loader->config.sample_limit);
    pthread_mutex_lock(&loader->lock);
    slot *before = loader->held[consumer];
    before->held = false;
    before->micro.samples = 0;
    slot *self = loader->held[consumer] = hold(loader, job, split, micro);
    look_ahead(loader, job);
    while (has_unclaimed(self))
        fill_piece(loader, self);
    while (self->fillers > 0)
        pthread_cond_wait(&loader->piece_done, &loader->lock);
    pthread_mutex_unlock(&loader->lock);
    return complete(loader, self, out, err);
}

static void note_scales(el_loader *loader)
{
    _Static_assert((int)EL_CHANNEL_LIMIT <= (int)EL_IMAGE_CHANNELS_LIMIT, "a scale holds any norm");
    el_norm norms[EL_SPLITS] = {0};
    if (!el_dataset_keeps_bytes(loader->config.dataset, norms)) return;
    for (size_t split = 0; split < EL_SPLITS; split++) {
        memcpy(loader->scales[split].mean, norms[split].mean, sizeof norms->mean);
        memcpy(loader->scales[split].std, norms[split].std, sizeof norms->std);
    }
}

static el_status prepare(el_loader *loader, el_error *err)
{
    const el_loader_config *config = &loader->config;
    el_backend *backend = loader->backend;
    size_t samples = config->sample_limit;
    size_t threads = config->loader_threads;
    if (threads == 0 && el_dataset_describe(config->dataset)->decodes)
        threads = EL_MIN(el_usable_cores(), USUAL_DECODERS);
    threads = EL_MAX(threads, 1);
    loader->threads = calloc(threads, sizeof *loader->threads);
    loader->held = calloc(config->consumers, sizeof *loader->held);
    loader->foreseen_indices = calloc(samples, sizeof *loader->foreseen_indices);
    bool whole = loader->threads && loader->held && loader->foreseen_indices;
    for (slot *next = loader->slots; whole && next < loader->slots + loader->slot_count; next++) {
        next->indices = calloc(samples, sizeof *next->indices);
        EL_TRY(backend->ops->allocate_host(backend, samples * loader->image_bytes, &next->images,
                                           err));
        next->labels = calloc(samples, sizeof *next->labels);
        next->failed = calloc(samples, sizeof *next->failed);
        whole = next->indices && next->labels && next->failed;
    }
    if (!whole) return el_fail_nomem(err, "making room for the coming micro-batches");
    for (size_t i = 0; i < config->consumers; i++) {
        loader->held[i] = &loader->slots[i];
        loader->slots[i].held = true;
    }
    for (; loader->thread_count < threads; loader->thread_count++)
        EL_TRY(el_thread_start(&loader->threads[loader->thread_count], run_thread, loader,
                               "load images", err));
    return EL_OK;
}

el_status el_loader_create(const el_loader_config *config, el_backend *backend, el_loader **out,
                           el_error *err)
{
    size_t slot_count = config->consumers + slots_ahead(config);
    el_loader *loader = calloc(1, sizeof *loader + slot_count * sizeof *loader->slots);
    if (!loader) return el_fail_nomem(err, "making room for the coming micro-batches");
    *loader = (el_loader){.config = *config,
                          .backend = backend,
                          .values = image_values(config),
                          .image_bytes = image_bytes(config),
                          .gives_bytes = el_loader_gives_bytes(config),
                          .ahead = slots_ahead(config),
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .work_came = PTHREAD_COND_INITIALIZER,
                          .piece_done = PTHREAD_COND_INITIALIZER,
                          .slot_count = slot_count};
    note_scales(loader);
    el_status status = prepare(loader, err);
    if (status != EL_OK) {
        el_loader_destroy(loader);
        return status;
    }
    *out = loader;
    return EL_OK;
}

void el_loader_destroy(el_loader *loader)
{
    if (!loader) return;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_broadcast(&loader->work_came);
    pthread_mutex_unlock(&loader->lock);
    for (size_t i = 0; i < loader->thread_count; i++)
        pthread_join(loader->threads[i], NULL);
    for (slot *next = loader->slots; next < loader->slots + loader->slot_count; next++) {
        free(next->indices);
        loader->backend->ops->release_host(loader->backend, next->images);
        free(next->labels);
        free(next->failed);
    }
    free(loader->threads);
    free(loader->held);
    free(loader->foreseen_indices);
    free(loader);
}
