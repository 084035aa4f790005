#include "trainer/core/check/suspicion.h"

enum { LOSSES_BEFORE_SAVE = 2 };

static bool was_lost(const el_suspicion *suspicion, uint64_t step)
{
    return step > 0 && suspicion->lost_step == step;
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

void el_suspicion_inherit(el_suspicion *suspicion, uint64_t fatal_step, uint64_t step)
{
    if (fatal_step > step) suspicion->lost_step = fatal_step;
    if (fatal_step == step && !el_suspicion_covers(suspicion, step))
        el_suspicion_note_loss(suspicion, step);
}

bool el_suspicion_demands_save(const el_suspicion *suspicion, uint64_t step, size_t nodes)
{
    uint64_t losses = losses_after(suspicion, step);
    return was_lost(suspicion, step) || losses >= (nodes == 1 ? 1 : LOSSES_BEFORE_SAVE);
}
