/* Memory for a copy of the state that is made ready ahead of a join or a save. */
#include "support.h"

#include <semaphore.h>

#include "common/base/clock.h"
#include "trainer/core/save/copy.h"
#include "trainer/core/state/catch_up.h"

enum { MIB = 1 << 20 };

/* Each allocation waits for `may_allocate`. */
typedef struct {
    el_device base;
    sem_t may_allocate;
    bool is_full;
    atomic_int blocks; /* that are not released */
} slow_device;

static el_status allocate_slowly(const el_device *device, size_t bytes, void **out, el_error *err)
{
    slow_device *self = (slow_device *)device;
    while (sem_wait(&self->may_allocate) != 0) {
    }
    if (self->is_full) return el_fail_nomem(err, "testing");
    self->blocks++;
    return el_host_device.reserve(&el_host_device, bytes, out, err);
}

static void release_counting(const el_device *device, void *memory)
{
    ((slow_device *)device)->blocks -= memory != NULL;
    free(memory);
}

static void init_device(slow_device *device, unsigned allocations)
{
    *device = (slow_device){
        .base = {.allocate_pinned = allocate_slowly, .release_pinned = release_counting}};
    assert_int_equal(sem_init(&device->may_allocate, 0, allocations), 0);
}

static void it_is_pending_until_the_memory_is_there(void **state)
{
    (void)state;
    slow_device device;
    init_device(&device, 0);
    el_room room = {0};
    assert_false(el_room_is_pending(&room));
    assert_null(el_room_take(&room, 0));
    el_room_prepare(&room, &device.base, 100);
    assert_true(el_room_is_pending(&room));
    assert_int_equal(sem_post(&device.may_allocate), 0);
    while (el_room_is_pending(&room))
        el_sleep_seconds(0.001);
    assert_false(el_room_is_empty(&room));

    void *memory = el_room_take(&room, 100);
    assert_non_null(memory);
    assert_true(el_room_is_empty(&room));
    el_room_release(&room);
    assert_int_equal(device.blocks, 1);
    release_counting(&device.base, memory);
}

static void what_is_too_small_or_unwanted_is_freed(void **state)
{
    (void)state;
    slow_device device;
    init_device(&device, 2);
    el_room room = {0};
    el_room_prepare(&room, &device.base, 100);
    assert_null(el_room_take(&room, 101));
    assert_int_equal(device.blocks, 0);
    el_room_prepare(&room, &device.base, 100);
    el_room_release(&room);
    assert_int_equal(device.blocks, 0);
    assert_true(el_room_is_empty(&room));
}

static void a_failure_gives_nothing_and_not_the_last_memory(void **state)
{
    (void)state;
    slow_device device;
    init_device(&device, 2);
    el_room room = {0};
    el_room_prepare(&room, &device.base, 100);
    release_counting(&device.base, el_room_take(&room, 100));
    device.is_full = true;
    el_room_prepare(&room, &device.base, 100);
    assert_null(el_room_take(&room, 100));
    assert_true(el_room_is_empty(&room));
}

static void a_larger_copy_is_asked_for_earlier_and_not_given_back_at_once(void **state)
{
    (void)state;
    slow_device device;
    init_device(&device, 1);
    const el_group group = {0};
    el_copy_aside copy = {.device = &device.base, .capacity = 4 * (size_t)MIB};
    assert_int_equal(el_copy_aside_lead_ms(&copy), 0);
    copy.capacity = 5 * (size_t)MIB;
    uint64_t small_ms = el_copy_aside_lead_ms(&copy);
    copy.capacity *= 4;
    uint64_t lead_ms = el_copy_aside_lead_ms(&copy);
    assert_true(small_ms > 0 && lead_ms >= 4 * small_ms);

    el_copy_aside_tend(&copy, true, &group);
    el_copy_aside_tend(&copy, true, &group);
    assert_true(el_copy_aside_lead_ms(&copy) > lead_ms);
    el_copy_aside_tend(&copy, false, &group);
    assert_int_equal(sem_trywait(&device.may_allocate), -1); /* it did allocate */
    assert_int_equal(device.blocks, 0);
    assert_int_equal(el_copy_aside_lead_ms(&copy), lead_ms);
}

typedef struct {
    size_t bytes;
    elastic_status status;
} described;

static elastic_status describe(void *user, elastic_state *out, elastic_error *err)
{
    const described *self = user;
    *out = (elastic_state){.blob = self, .blob_bytes = self->bytes};
    *err = (elastic_error){self->status, "as the test says"};
    return self->status;
}

/* Returns the bytes of the room that a holder makes. */
static size_t expect_joiners(described how, size_t holders, el_status expected)
{
    el_state state = {.device = &el_host_device, .callbacks = {describe, .user = &how}};
    el_catch_up catch_up = {.state = &state, .group = &(el_group){.links.world = holders}};
    el_error err;
    assert_int_equal(el_catch_up_expect(&catch_up, &err), expected);
    size_t bytes = el_room_is_empty(&catch_up.room) ? 0 : catch_up.room.bytes;
    el_catch_up_stop_expecting(&catch_up);
    assert_false(el_catch_up_is_making_room(&catch_up));
    return bytes;
}

static void a_holder_makes_room_only_for_a_large_share(void **state)
{
    (void)state;
    const described large = {.bytes = 34 * (size_t)MIB};
    assert_in_range(expect_joiners(large, 2, EL_OK), 17 * MIB, 18 * MIB);
    assert_int_equal(expect_joiners(large, 3, EL_OK), 0);
}

static void a_holder_that_is_short_of_memory_trains_on_without_room(void **state)
{
    (void)state;
    assert_int_equal(expect_joiners((described){.status = ELASTIC_NOMEM}, 1, EL_OK), 0);
    assert_int_equal(expect_joiners((described){.status = ELASTIC_INVALID}, 1, EL_INVALID), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_pending_until_the_memory_is_there),
        cmocka_unit_test(what_is_too_small_or_unwanted_is_freed),
        cmocka_unit_test(a_failure_gives_nothing_and_not_the_last_memory),
        cmocka_unit_test(a_larger_copy_is_asked_for_earlier_and_not_given_back_at_once),
        cmocka_unit_test(a_holder_makes_room_only_for_a_large_share),
        cmocka_unit_test(a_holder_that_is_short_of_memory_trains_on_without_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
