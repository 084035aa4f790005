#include "trainer/core/state/backlog.h"

void el_backlog_open(el_backlog *backlog, el_sums *sums, size_t steps, size_t spare_bytes)
{
    const el_device *device = sums->device;
    size_t bytes = sums->total * sizeof(float);
    *backlog = (el_backlog){.sums = sums, .steps[0].results = sums->results, .capacity = 1};
    for (; backlog->capacity < EL_MIN(steps, EL_BACKLOG_LIMIT); backlog->capacity++) {
        void *memory;
        el_error no_room;
        if ((device->memory == ELASTIC_HOST && backlog->capacity * bytes > spare_bytes) ||
            device->reserve(device, bytes, &memory, &no_room) != EL_OK)
            break;
        backlog->steps[backlog->capacity].results = memory;
    }
}

static void release_results(el_backlog *backlog, size_t index)
{
    const el_device *device = backlog->sums->device;
    device->release(device, backlog->steps[index].results);
    backlog->steps[index].results = NULL;
}

void el_backlog_close(el_backlog *backlog)
{
    if (!backlog->sums) return;
    backlog->sums->results = backlog->steps[0].results;
    for (size_t i = 1; i < backlog->capacity; i++)
        release_results(backlog, i);
    *backlog = (el_backlog){0};
}

void el_backlog_touch_next(el_backlog *backlog)
{
    const el_sums *sums = backlog->sums;
    size_t next = backlog->count + 1;
    if (next < backlog->capacity && sums->device->memory == ELASTIC_HOST)
        sums->device->zero(sums->device, backlog->steps[next].results, sums->total * sizeof(float));
}

void el_backlog_add(el_backlog *backlog, const el_progress *before, const el_batch *batch)
{
    EL_ASSERT(backlog->count < backlog->capacity && backlog->phase == EL_REPLAY_NONE);
    el_missed_step *step = &backlog->steps[backlog->count++];
    step->before = *before;
    step->batch = *batch;
    if (backlog->count < backlog->capacity) backlog->sums->results = step[1].results;
}

void el_backlog_begin_replay(el_backlog *backlog)
{
    EL_ASSERT(backlog->phase == EL_REPLAY_NONE);
    backlog->sums->results = backlog->steps[0].results;
    backlog->phase = EL_REPLAY_DUE;
}

bool el_backlog_offer(el_backlog *backlog)
{
    EL_ASSERT(backlog->phase == EL_REPLAY_DUE || backlog->phase == EL_REPLAY_APPLIED);
    backlog->replayed += backlog->phase == EL_REPLAY_APPLIED;
    bool is_left = backlog->replayed < backlog->count;
    backlog->phase = is_left ? EL_REPLAY_OFFERED : EL_REPLAY_DUE;
    return is_left;
}

el_status el_backlog_apply(el_backlog *backlog, el_error *err)
{
    EL_ASSERT(backlog->phase == EL_REPLAY_OFFERED);
    const el_sums *sums = backlog->sums;
    if (backlog->replayed > 0) {
        EL_TRY(sums->device->copy(sums->device, sums->results, el_backlog_step(backlog)->results,
                                  sums->total * sizeof(float), err));
        release_results(backlog, backlog->replayed);
    }
    backlog->phase = EL_REPLAY_APPLIED;
    return EL_OK;
}

const el_missed_step *el_backlog_step(const el_backlog *backlog)
{
    EL_ASSERT(backlog->phase >= EL_REPLAY_OFFERED);
    return &backlog->steps[backlog->replayed];
}

size_t el_backlog_steps_after(const el_backlog *backlog)
{
    return backlog->phase >= EL_REPLAY_OFFERED ? backlog->count - backlog->replayed - 1 : 0;
}
