#include "trainer/core/check/suspicion.h"

enum { LOSSES_BEFORE_SAVE = 2 };

bool el_suspicion_covers(const el_suspicion *suspicion, uint64_t step)
{
    return suspicion->losses > 0 && suspicion->step == step;
}

void el_suspicion_note_loss(el_suspicion *suspicion, uint64_t step)
{
    if (el_suspicion_covers(suspicion, step))
        suspicion->losses++;
    else
        *suspicion = (el_suspicion){step, 1};
}

void el_suspicion_note_cross_check(el_suspicion *suspicion, uint64_t step)
{
    if (el_suspicion_covers(suspicion, step) && suspicion->losses < LOSSES_BEFORE_SAVE)
        suspicion->losses = LOSSES_BEFORE_SAVE;
}

void el_suspicion_inherit(el_suspicion *suspicion, uint64_t fatal_step, uint64_t step)
{
    if (fatal_step >= step)
        *suspicion = (el_suspicion){fatal_step, fatal_step > step ? LOSSES_BEFORE_SAVE : 1};
}

bool el_suspicion_demands_save(const el_suspicion *suspicion, uint64_t step, size_t nodes)
{
    return el_suspicion_covers(suspicion, step) &&
           (nodes == 1 || suspicion->losses >= LOSSES_BEFORE_SAVE);
}
