#include "storage/saver.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/thread.h"
#include "storage/partial.h"

enum { LONGEST_POLL_MS = 50, PUBLISH_RETRY_MS = 1000 };

struct el_saver {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;

    /* These change only under the lock. */
    el_save_state state;
    atomic_bool cancelled;
    bool closing;
    el_save_gate gate;
    el_shard_info *shards; /* lent to the caller at a gate */

    /* These are the thread's while the saver is busy, and the caller's otherwise. */
    el_save save;
    el_error failure;
};

static bool is_busy(el_save_state state)
{
    return state == EL_SAVE_WRITING || state == EL_SAVE_WAITING;
}

static void set_state(el_saver *saver, el_save_state state)
{
    pthread_mutex_lock(&saver->lock);
    saver->state = state;
    pthread_cond_broadcast(&saver->changed);
    pthread_mutex_unlock(&saver->lock);
}

static void pause_unless_cancelled(el_saver *saver, uint64_t pause_ms)
{
    uint64_t deadline_ms = el_now_ms() + pause_ms;
    pthread_mutex_lock(&saver->lock);
    saver->state = EL_SAVE_WAITING;
    while (!saver->cancelled && el_cond_wait_until(&saver->changed, &saver->lock, deadline_ms)) {
    }
    pthread_mutex_unlock(&saver->lock);
}

static el_status check_folder(const el_partial *partial, el_error *err)
{
    if (el_exists(partial->folder.text) || el_exists(partial->final.text)) return EL_OK;
    return el_fail(err, EL_IO, "%s was removed before it was complete", partial->folder.text);
}

static el_status try_to_publish(el_saver *saver, const el_partial *partial, el_manifest *manifest,
                                el_error *err)
{
    EL_TRY(check_folder(partial, err));
    bool all;
    EL_TRY(el_partial_collect(partial, manifest, &all, err));
    if (!all) return EL_OK;
    set_state(saver, EL_SAVE_WRITING);
    manifest->time = el_unix_seconds();
    return el_partial_publish(partial, manifest, err);
}

/* The last rank to finish publishes at its first try, so the others need only watch for the final
 * name. They try again now and then in case it failed, or a network file system hid a receipt. */
static el_status await_checkpoint(el_saver *saver, const el_partial *partial, el_manifest *manifest,
                                  el_error *err)
{
    uint64_t next_try_ms = 0;
    for (uint64_t poll_ms = 1;; poll_ms = EL_MIN(2 * poll_ms, LONGEST_POLL_MS)) {
        if (el_now_ms() >= next_try_ms) {
            EL_TRY(try_to_publish(saver, partial, manifest, err));
            next_try_ms = el_now_ms() + PUBLISH_RETRY_MS;
        }
        if (el_is_folder(partial->final.text)) return EL_OK;
        if (saver->cancelled) return el_fail(err, EL_IO, "the save was cancelled");
        pause_unless_cancelled(saver, poll_ms);
    }
}

static el_status await_gate(el_saver *saver, el_save_gate gate, el_manifest *manifest,
                            el_error *err)
{
    pthread_mutex_lock(&saver->lock);
    saver->state = EL_SAVE_WAITING;
    saver->gate = gate;
    saver->shards = manifest->shards;
    pthread_cond_broadcast(&saver->changed);
    while (saver->gate != EL_GATE_NONE && !saver->cancelled)
        pthread_cond_wait(&saver->changed, &saver->lock);
    bool passed = saver->gate == EL_GATE_NONE;
    saver->gate = EL_GATE_NONE;
    pthread_mutex_unlock(&saver->lock);
    return passed ? EL_OK : el_fail(err, EL_IO, "the save was cancelled");
}

static el_status write_replicas(el_saver *saver, const el_partial *partial, el_manifest *manifest,
                                el_error *err)
{
    const el_save *save = &saver->save;
    for (size_t i = 0; i < save->count; i++)
        manifest->shards[i] = el_shard_named(i, save->count);
    const uint8_t *share = save->bytes;
    el_shard shard = {partial->folder.text, &manifest->layout, save->index, save->count};
    for (size_t i = 0; i < save->span; i++) {
        EL_TRY(el_partial_add_replica(partial, &shard, share, &saver->cancelled,
                                      &manifest->shards[shard.index], err));
        size_t begin;
        size_t end;
        el_layout_share(shard.layout, shard.index, shard.count, &begin, &end);
        share += end - begin;
        if (++shard.index == shard.count) shard.index = 0;
    }
    EL_TRY(await_gate(saver, EL_GATE_WRITTEN, manifest, err));
    EL_TRY(el_partial_collect_replicas(partial, manifest, err));
    manifest->time = el_unix_seconds();
    EL_TRY(el_partial_publish(partial, manifest, err));
    EL_TRY(check_folder(partial, err));
    return await_gate(saver, EL_GATE_PUBLISHED, manifest, err);
}

static el_status write_checkpoint(el_saver *saver, el_manifest *manifest, el_error *err)
{
    const el_save *save = &saver->save;
    if (save->await_bytes) EL_TRY(save->await_bytes(save->user, err));
    if (!manifest->shards || !manifest->run) return el_fail_nomem(err, "saving a checkpoint");
    el_partial partial;
    EL_TRY(el_partial_init(&partial, save->path.text, err));
    if (save->span > 0) return write_replicas(saver, &partial, manifest, err);
    EL_TRY(el_partial_add_shard(&partial, &manifest->layout, save->index, save->count, save->bytes,
                                &saver->cancelled, err));
    return await_checkpoint(saver, &partial, manifest, err);
}

static el_save_state carry_out_save(el_saver *saver)
{
    const el_save *save = &saver->save;
    el_manifest manifest = {.step = save->step,
                            .run = save->run,
                            .layout = save->layout,
                            .shards = calloc(save->count, sizeof(el_shard_info)),
                            .shard_count = save->count};
    el_status status = write_checkpoint(saver, &manifest, &saver->failure);
    el_manifest_deinit(&manifest);
    if (status != EL_OK) return saver->cancelled ? EL_SAVE_IDLE : EL_SAVE_FAILED;

    set_state(saver, EL_SAVE_WRITING);
    if (save->on_complete) save->on_complete(save->user, save->path.text);
    return EL_SAVE_COMPLETE;
}

/* False once the saver is closing and has nothing in hand. */
static bool await_work(el_saver *saver)
{
    pthread_mutex_lock(&saver->lock);
    while (!is_busy(saver->state) && !saver->closing)
        pthread_cond_wait(&saver->changed, &saver->lock);
    bool has_work = is_busy(saver->state);
    pthread_mutex_unlock(&saver->lock);
    return has_work;
}

static void *serve(void *saver)
{
    while (await_work(saver))
        set_state(saver, carry_out_save(saver));
    return NULL;
}

el_status el_saver_create(el_saver **out, el_error *err)
{
    el_saver *saver = malloc(sizeof *saver);
    if (!saver) return el_fail_nomem(err, "starting the checkpoint writer");
    *saver = (el_saver){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    el_status status = el_thread_start(&saver->thread, serve, saver, "write checkpoints", err);
    if (status != EL_OK) {
        free(saver);
        return status;
    }
    *out = saver;
    return EL_OK;
}

void el_saver_destroy(el_saver *saver)
{
    if (!saver) return;
    pthread_mutex_lock(&saver->lock);
    saver->closing = true;
    pthread_mutex_unlock(&saver->lock);
    el_saver_cancel(saver);
    pthread_join(saver->thread, NULL);
    pthread_cond_destroy(&saver->changed);
    pthread_mutex_destroy(&saver->lock);
    free(saver);
}

void el_saver_start(el_saver *saver, el_save *save)
{
    pthread_mutex_lock(&saver->lock);
    EL_ASSERT(!is_busy(saver->state));
    saver->save = *save;
    saver->cancelled = false;
    saver->state = EL_SAVE_WRITING;
    pthread_cond_broadcast(&saver->changed);
    pthread_mutex_unlock(&saver->lock);
    save->layout = (el_layout){0};
    save->run = NULL;
}

el_save_state el_saver_state(el_saver *saver, el_error *why)
{
    pthread_mutex_lock(&saver->lock);
    el_save_state state = saver->state;
    if (state == EL_SAVE_FAILED && why) *why = saver->failure;
    pthread_mutex_unlock(&saver->lock);
    return state;
}

void el_saver_wait(el_saver *saver, uint64_t timeout_ms)
{
    uint64_t now_ms = el_now_ms();
    uint64_t deadline_ms = now_ms + EL_MIN(timeout_ms, EL_NEVER - now_ms);
    pthread_mutex_lock(&saver->lock);
    while (is_busy(saver->state) && (saver->gate == EL_GATE_NONE || saver->cancelled) &&
           el_cond_wait_until(&saver->changed, &saver->lock, deadline_ms)) {
    }
    pthread_mutex_unlock(&saver->lock);
}

el_save_gate el_saver_gate(el_saver *saver, el_shard_info **shards)
{
    pthread_mutex_lock(&saver->lock);
    el_save_gate gate = saver->cancelled ? EL_GATE_NONE : saver->gate;
    if (gate == EL_GATE_WRITTEN) *shards = saver->shards;
    pthread_mutex_unlock(&saver->lock);
    return gate;
}

void el_saver_pass_gate(el_saver *saver)
{
    pthread_mutex_lock(&saver->lock);
    EL_ASSERT(saver->gate != EL_GATE_NONE);
    saver->gate = EL_GATE_NONE;
    saver->state = EL_SAVE_WRITING;
    pthread_cond_broadcast(&saver->changed);
    pthread_mutex_unlock(&saver->lock);
}

void el_saver_cancel(el_saver *saver)
{
    pthread_mutex_lock(&saver->lock);
    saver->cancelled = true;
    pthread_cond_broadcast(&saver->changed);
    pthread_mutex_unlock(&saver->lock);
}
