#include "trainer/core/check/suspicion.h"

enum { LOSSES_BEFORE_SAVE = 2 };

static bool was_lost(const el_suspicion *suspicion, uint64_t step)
{
    return el_fatal_steps_has(&suspicion->lost, (int64_t)step);
}

static uint64_t losses_after(const el_suspicion *suspicion, uint64_t step)
{
    return suspicion->step == step ? suspicion->losses : 0;
}

bool el_suspicion_covers(const el_suspicion *suspicion, uint64_t step)
{
    return losses_after(suspicion, step) > 0 || was_lost(suspicion, step);
}

void el_suspicion_note_loss(el_suspicion *suspicion, uint64_t step)
{
    suspicion->losses = losses_after(suspicion, step) + 1;
    suspicion->step = step;
}

void el_suspicion_note_cross_check(el_suspicion *suspicion, uint64_t step)
{
    if (losses_after(suspicion, step) == 1) suspicion->losses = LOSSES_BEFORE_SAVE;
}

void el_suspicion_inherit(el_suspicion *suspicion, const el_fatal_steps *fatal, uint64_t step)
{
    for (size_t i = 0; i < EL_FATAL_STEP_LIMIT && fatal->steps[i] > (int64_t)step; i++)
        (void)el_fatal_steps_add(&suspicion->lost, fatal->steps[i]);
    if (el_fatal_steps_has(fatal, (int64_t)step) && !el_suspicion_covers(suspicion, step))
        el_suspicion_note_loss(suspicion, step);
}

bool el_suspicion_demands_save(const el_suspicion *suspicion, uint64_t step, size_t nodes)
{
    uint64_t losses = losses_after(suspicion, step);
    return was_lost(suspicion, step) || losses >= (nodes == 1 ? 1 : LOSSES_BEFORE_SAVE);
}
