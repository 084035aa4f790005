#include "trainer/core/sum/arrivals.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "common/base/files.h"
#include "common/base/sort.h"

el_status el_arrivals_init(el_arrivals *arrivals, el_sums *sums, el_error *err)
{
    *arrivals = (el_arrivals){.sums = sums,
                              .items = calloc(sums->count, sizeof *arrivals->items),
                              .turns = calloc(sums->count, sizeof *arrivals->turns),
                              .news_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (arrivals->news_fd < 0) return el_fail_errno(err, EL_IO, "eventfd");
    if (!arrivals->items || !arrivals->turns) return el_fail_nomem(err, "setting up the sums");
    for (size_t i = 0; i < sums->count; i++)
        if (sums->items[i].is_large)
            EL_TRY(sums->device->create_fence(sums->device, &arrivals->items[i].fence, err));
    return EL_OK;
}

void el_arrivals_deinit(el_arrivals *arrivals)
{
    const el_sums *sums = arrivals->sums;
    if (!sums) return;
    for (size_t i = 0; arrivals->items && i < sums->count; i++)
        sums->device->destroy_fence(sums->device, arrivals->items[i].fence);
    free(arrivals->items);
    free(arrivals->turns);
    el_close(&arrivals->news_fd);
}

void el_arrivals_open(el_arrivals *arrivals, size_t addends)
{
    arrivals->is_closed = false;
    arrivals->arrived = 0;
    for (size_t i = 0; i < arrivals->sums->count; i++) {
        arrivals->items[i].missing = (long)addends;
        arrivals->items[i].has_arrived = false;
    }
}

/* An eventfd can refuse only a write that would overflow it, and a read when it is clear. */
static void give_news(el_arrivals *arrivals)
{
    (void)eventfd_write(arrivals->news_fd, 1);
}

void el_arrivals_take_news(el_arrivals *arrivals)
{
    (void)eventfd_read(arrivals->news_fd, &(eventfd_t){0});
}

void el_arrivals_note_add(el_arrivals *arrivals, size_t index)
{
    const el_sums *sums = arrivals->sums;
    el_arrival *item = &arrivals->items[index];
    if (!sums->items[index].is_large || atomic_fetch_sub(&item->missing, 1) != 1) return;
    sums->device->signal_fence(sums->device, item->fence);
    item->turn = ++arrivals->arrived;
    item->has_arrived = true;
    give_news(arrivals);
}

void el_arrivals_close(el_arrivals *arrivals)
{
    arrivals->is_closed = true;
    give_news(arrivals);
}

bool el_arrivals_claim(const el_arrivals *arrivals, size_t index, const el_device *queue)
{
    if (arrivals->is_closed) return true;
    if (!arrivals->items[index].has_arrived) return false;
    queue->await_fence(queue, arrivals->items[index].fence);
    return true;
}

void el_arrivals_list_turns(el_arrivals *arrivals, bool seen)
{
    for (size_t i = 0; i < arrivals->sums->count; i++)
        arrivals->turns[i] = seen ? arrivals->items[i].turn : 0;
}

void el_arrivals_order_sums(el_arrivals *arrivals)
{
    el_sums *sums = arrivals->sums;
    uint64_t *keys = arrivals->turns;
    for (size_t i = 0; i < sums->count; i++) {
        uint64_t turn = sums->items[i].is_large ? EL_MIN(keys[i], UINT32_MAX - 1) : UINT32_MAX;
        keys[i] = turn << 32 | (UINT32_MAX - i);
    }
    el_sort_u64(keys, sums->count);
    for (size_t i = 0; i < sums->count; i++)
        sums->order[i] = UINT32_MAX - (uint32_t)keys[i];
}
