#include "storage/weights/epoch.h"

#include "common/base/text.h"

static bool is_after(int64_t count, uint64_t epochs, uint64_t per_epoch)
{
    return count >= 0 && (uint64_t)count % per_epoch == 0 && (uint64_t)count / per_epoch == epochs;
}

el_epoch_reading el_epoch_read(const el_stored_progress *stored, uint64_t steps_per_epoch)
{
    uint64_t epoch = (uint64_t)stored->epoch;
    if (el_same(stored->epoch_key, "next_epoch") || el_same(stored->epoch_key, "start_epoch"))
        return (el_epoch_reading){epoch, "its key says so"};
    if (stored->is_lightning &&
        (stored->loop_epochs == stored->epoch || stored->loop_epochs == stored->epoch + 1))
        return (el_epoch_reading){(uint64_t)stored->loop_epochs, "Lightning's loop says so"};
    for (uint64_t finished = epoch; finished <= epoch + 1; finished++) {
        if (is_after(stored->step, finished, steps_per_epoch))
            return (el_epoch_reading){finished, "its step count agrees"};
    }
    for (uint64_t finished = epoch; finished <= epoch + 1; finished++) {
        if (is_after(stored->scheduler_steps, finished, 1) ||
            is_after(stored->scheduler_steps, finished, steps_per_epoch))
            return (el_epoch_reading){finished, "its scheduler agrees"};
    }
    if (stored->is_lightning) return (el_epoch_reading){epoch + 1, "Lightning counts that way"};
    return (el_epoch_reading){epoch, NULL};
}
