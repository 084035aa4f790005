#include "trainer/core/check/injected.h"

/* Of a float: the top of its fraction, which never makes it infinite; and what makes any a NaN. */
enum { WRONG_BIT = 1 << 22, NAN_BITS = EL_INFINITY_BITS | WRONG_BIT };

void el_injected_begin_step(el_injected *injected, const el_checker *checker, uint64_t step)
{
    if (checker->inquiry.stage != EL_INQUIRY_CROSS_CHECK) return;
    if ((checker->self.standing == EL_COLD &&
         el_fault_point(EL_POINT_CHECK_FIRST) == EL_GIVE_WRONG) ||
        (step % checker->every_steps == 0 &&
         el_fault_point(EL_POINT_CHECK_PERIODIC) == EL_GIVE_WRONG))
        injected->device_fault = EL_GIVE_WRONG;
}

void el_injected_take(el_injected *injected, const el_assignment *assignment, uint64_t step,
                      size_t micro)
{
    if (assignment->micros[micro].use == EL_USE_REPEAT) return;
    if (el_fault_is_poisoned(step, micro)) (void)el_fault_point(EL_POINT_POISON_TAKEN);
    if (micro != assignment->queue[assignment->share - 1]) return;
    el_fault_action action = el_fault_point(EL_POINT_SHARE_TAKEN);
    if (action == EL_POISON) el_fault_poison(step, micro);
    if (action == EL_GIVE_NAN) injected->device_fault = action;
}

float *el_injected_spoil(const el_injected *injected, const el_device *device, const float *values,
                         size_t count)
{
    el_fault_action fault = injected->device_fault;
    el_error err;
    void *copy;
    if (fault == EL_NO_FAULT || count == 0 ||
        device->allocate(device, count * sizeof *values, &copy, &err) != EL_OK)
        return NULL;
    uint32_t bits;
    if (device->copy(device, copy, values, count * sizeof *values, &err) == EL_OK &&
        device->copy(device, &bits, values, sizeof bits, &err) == EL_OK) {
        bits = fault == EL_GIVE_NAN ? NAN_BITS : bits ^ WRONG_BIT;
        if (device->copy(device, copy, &bits, sizeof bits, &err) == EL_OK) return copy;
    }
    device->release(device, copy);
    return NULL;
}
