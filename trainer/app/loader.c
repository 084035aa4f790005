/* Each slot holds one micro-batch, which any threads fill piece by piece. Only consumers call
 * libelastic, so the loaders run on through commits and changes of the group, and only consumers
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
    float *images;
    int32_t *labels;
    bool *failed;
} slot;

struct el_feed {
    el_feed_config config;
    size_t values; /* of an image */
    size_t ahead;
    pthread_t *loaders;
    size_t loader_count;

    pthread_mutex_t lock; /* for all below, but not for the arrays of a claimed piece */
    pthread_cond_t work_came, piece_done;
    bool stopping;
    uint64_t round;
    uint64_t *foreseen_indices;
    slot **holdings; /* by consumer */
    size_t slot_count;
    slot slots[];
};

static size_t image_values(const el_feed_config *config)
{
    return el_image_values(el_dataset_describe(config->dataset)->shape);
}

static size_t slot_bytes(const el_feed_config *config)
{
    return config->sample_limit * (image_values(config) * sizeof(float) + sizeof(uint64_t) +
                                   sizeof(int32_t) + sizeof(bool));
}

/* Ideally a rank's whole next step is loaded while it waits for the sum of this one. */
static size_t slots_ahead(const el_feed_config *config)
{
    size_t bytes = AHEAD_BYTES;
    if (config->on_cpu) bytes = EL_MIN(bytes, config->consumers * AHEAD_BYTES_PER_CORE);
    return EL_MAX(EL_MIN(bytes / slot_bytes(config), MOST_AHEAD), LEAST_AHEAD);
}

size_t el_feed_bytes(const el_feed_config *config)
{
    return (config->consumers + slots_ahead(config)) * slot_bytes(config);
}

static el_sample sample_of(const slot *self, size_t i)
{
    uint64_t key = el_random(el_random_named(self->micro.seed, "transforms"), i);
    return (el_sample){self->split, self->indices[i], key};
}

static bool has_unclaimed(const slot *self)
{
    return self->claimed < self->micro.samples;
}

/* Lets go of the lock meanwhile. */
static void fill_piece(el_feed *feed, slot *self)
{
    size_t first = self->claimed;
    size_t end = EL_MIN(first + PIECE_VALUES / feed->values + 1, self->micro.samples);
    self->claimed = end;
    self->fillers++;
    pthread_mutex_unlock(&feed->lock);
    for (size_t i = first; i < end; i++) {
        el_error ignored;
        self->failed[i] =
            el_dataset_try(feed->config.dataset, sample_of(self, i),
                           self->images + i * feed->values, &self->labels[i], &ignored) != EL_OK;
    }
    pthread_mutex_lock(&feed->lock);
    if (--self->fillers == 0) pthread_cond_broadcast(&feed->piece_done);
}

static bool is_needed_sooner(const slot *a, const slot *b)
{
    if (a->held != b->held) return a->held;
    return a->round != b->round ? a->round > b->round : a->place < b->place;
}

/* A slot that is no longer foreseen may be one that another consumer has taken from libelastic and
 * is about to ask for, so it is given up only once each could have had a turn. */
static bool is_stale(const el_feed *feed, const slot *self)
{
    return !self->held && self->round + feed->config.consumers <= feed->round;
}

static void *run_loader(void *argument)
{
    el_feed *feed = argument;
    pthread_mutex_lock(&feed->lock);
    while (!feed->stopping) {
        slot *best = NULL;
        for (slot *next = feed->slots; next < feed->slots + feed->slot_count; next++)
            if (has_unclaimed(next) && !is_stale(feed, next) &&
                (!best || is_needed_sooner(next, best)))
                best = next;
        if (best)
            fill_piece(feed, best);
        else
            pthread_cond_wait(&feed->work_came, &feed->lock);
    }
    pthread_mutex_unlock(&feed->lock);
    return NULL;
}

static slot *find(el_feed *feed, el_split split, const elastic_micro *micro)
{
    for (slot *next = feed->slots; next < feed->slots + feed->slot_count; next++)
        if (next->split == split && next->micro.samples == micro->samples &&
            next->micro.first == micro->first && next->micro.seed == micro->seed && !next->held)
            return next;
    return NULL;
}

/* The one that is least likely to be missed, among those that no thread is using; or NULL. */
static slot *find_spare(el_feed *feed)
{
    slot *spare = NULL;
    for (slot *next = feed->slots; next < feed->slots + feed->slot_count; next++) {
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

static void mark(const el_feed *feed, slot *self, size_t place)
{
    self->round = feed->round;
    self->place = place;
}

/* What is loaded already is marked first, so that none of it is given up for something nearer. */
static void look_ahead(el_feed *feed, const elastic_job *job)
{
    bool missing[MOST_AHEAD] = {false};
    elastic_foreseen next;
    feed->round++;
    for (size_t place = 0; place < feed->ahead && elastic_foresee(job, place, &next, NULL);
         place++) {
        EL_ASSERT(next.micro.samples <= feed->config.sample_limit);
        slot *known = find(feed, split_of(&next), &next.micro);
        if (known) mark(feed, known, place);
        missing[place] = !known;
    }
    for (size_t place = 0; place < feed->ahead; place++) {
        /* Other consumers may have taken some since, so this can be a later micro-batch. */
        if (!missing[place] || !elastic_foresee(job, place, &next, feed->foreseen_indices) ||
            find(feed, split_of(&next), &next.micro))
            continue;
        slot *spare = find_spare(feed);
        if (!spare || (spare->micro.samples > 0 && !is_stale(feed, spare))) break;
        assign(spare, split_of(&next), &next.micro);
        memcpy(spare->indices, feed->foreseen_indices, next.micro.samples * sizeof(uint64_t));
        mark(feed, spare, place);
    }
    pthread_cond_broadcast(&feed->work_came);
}

/* The slot that the consumer held is free by now and nobody fills it, so there is a spare. */
static slot *hold(el_feed *feed, const elastic_job *job, el_split split, const elastic_micro *micro)
{
    slot *self = find(feed, split, micro);
    if (!self) {
        self = find_spare(feed);
        EL_ASSERT(self);
        assign(self, split, micro);
        for (size_t i = 0; i < micro->samples; i++)
            self->indices[i] = elastic_sample(job, micro, i);
    }
    self->held = true;
    return self;
}

/* Deals with the samples that failed, and closes the gaps of those that are left out. */
static el_status complete(const el_feed *feed, slot *self, el_batch *out, el_error *err)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->micro.samples; i++) {
        float *image = self->images + i * feed->values;
        if (self->failed[i])
            EL_TRY(el_dataset_sample(feed->config.dataset, sample_of(self, i), image,
                                     &self->labels[i], err));
        if (self->labels[i] == EL_LEFT_OUT) continue;
        if (kept < i)
            memcpy(self->images + kept * feed->values, image, feed->values * sizeof *image);
        self->labels[kept++] = self->labels[i];
    }
    *out = (el_batch){kept, self->images, self->labels, self->micro.seed};
    return EL_OK;
}

el_status el_feed_take(el_feed *feed, size_t consumer, const elastic_job *job, el_split split,
                       const elastic_micro *micro, el_batch *out, el_error *err)
{
    EL_ASSERT(consumer < feed->config.consumers && micro->samples <= feed->config.sample_limit);
    pthread_mutex_lock(&feed->lock);
    slot *before = feed->holdings[consumer];
    before->held = false;
    before->micro.samples = 0;
    slot *self = feed->holdings[consumer] = hold(feed, job, split, micro);
    look_ahead(feed, job);
    while (has_unclaimed(self))
        fill_piece(feed, self);
    while (self->fillers > 0)
        pthread_cond_wait(&feed->piece_done, &feed->lock);
    pthread_mutex_unlock(&feed->lock);
    return complete(feed, self, out, err);
}

static el_status equip(el_feed *feed, el_error *err)
{
    const el_feed_config *config = &feed->config;
    size_t samples = config->sample_limit;
    size_t loaders = config->loader_threads;
    if (loaders == 0 && el_dataset_describe(config->dataset)->decodes)
        loaders = EL_MIN(el_usable_cores(), USUAL_DECODERS);
    loaders = EL_MAX(loaders, 1);
    feed->loaders = calloc(loaders, sizeof *feed->loaders);
    feed->holdings = calloc(config->consumers, sizeof *feed->holdings);
    feed->foreseen_indices = calloc(samples, sizeof *feed->foreseen_indices);
    bool whole = feed->loaders && feed->holdings && feed->foreseen_indices;
    for (slot *next = feed->slots; whole && next < feed->slots + feed->slot_count; next++) {
        next->indices = calloc(samples, sizeof *next->indices);
        next->images = calloc(samples, feed->values * sizeof *next->images);
        next->labels = calloc(samples, sizeof *next->labels);
        next->failed = calloc(samples, sizeof *next->failed);
        whole = next->indices && next->images && next->labels && next->failed;
    }
    if (!whole) return el_fail_nomem(err, "making room for the coming micro-batches");
    for (size_t i = 0; i < config->consumers; i++) {
        feed->holdings[i] = &feed->slots[i];
        feed->slots[i].held = true;
    }
    for (; feed->loader_count < loaders; feed->loader_count++)
        EL_TRY(el_thread_start(&feed->loaders[feed->loader_count], run_loader, feed, "load images",
                               err));
    return EL_OK;
}

el_status el_feed_create(const el_feed_config *config, el_feed **out, el_error *err)
{
    size_t slot_count = config->consumers + slots_ahead(config);
    el_feed *feed = calloc(1, sizeof *feed + slot_count * sizeof *feed->slots);
    if (!feed) return el_fail_nomem(err, "making room for the coming micro-batches");
    *feed = (el_feed){.config = *config,
                      .values = image_values(config),
                      .ahead = slots_ahead(config),
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .work_came = PTHREAD_COND_INITIALIZER,
                      .piece_done = PTHREAD_COND_INITIALIZER,
                      .slot_count = slot_count};
    el_status status = equip(feed, err);
    if (status != EL_OK) {
        el_feed_destroy(feed);
        return status;
    }
    *out = feed;
    return EL_OK;
}

void el_feed_destroy(el_feed *feed)
{
    if (!feed) return;
    pthread_mutex_lock(&feed->lock);
    feed->stopping = true;
    pthread_cond_broadcast(&feed->work_came);
    pthread_mutex_unlock(&feed->lock);
    for (size_t i = 0; i < feed->loader_count; i++)
        pthread_join(feed->loaders[i], NULL);
    for (slot *next = feed->slots; next < feed->slots + feed->slot_count; next++) {
        free(next->indices);
        free(next->images);
        free(next->labels);
        free(next->failed);
    }
    free(feed->loaders);
    free(feed->holdings);
    free(feed->foreseen_indices);
    free(feed);
}
