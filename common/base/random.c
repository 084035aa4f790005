#include "common/base/random.h"

#include <errno.h>
#include <sys/random.h>

#include "common/base/error.h"

uint64_t el_random(uint64_t key, uint64_t counter)
{
    return el_random_inline(key, counter);
}

double el_random_unit(uint64_t key, uint64_t counter)
{
    return (double)(el_random(key, counter) >> 11) * 0x1p-53;
}

uint64_t el_random_named(uint64_t key, const char *name)
{
    for (; *name; name++)
        key = el_random(key, (unsigned char)*name);
    return key;
}

/* A Feistel network permutes a power-of-four range. Following it until it lands below `count`
 * restricts that permutation to our range, in fewer than four passes on average. */
uint64_t el_random_permute(uint64_t key, uint64_t count, uint64_t position)
{
    EL_ASSERT(position < count && count <= UINT64_C(1) << 62);
    unsigned half_bits = 1;
    while (UINT64_C(1) << (2 * half_bits) < count)
        half_bits++;
    const uint64_t mask = (UINT64_C(1) << half_bits) - 1;
    do {
        uint64_t left = position >> half_bits;
        uint64_t right = position & mask;
        for (uint64_t round = 0; round < 8; round++) {
            uint64_t mixed = left ^ (el_random(key, right << 3 | round) & mask);
            left = right;
            right = mixed;
        }
        position = left << half_bits | right;
    } while (position >= count);
    return position;
}

el_token el_token_create(void)
{
    uint64_t bits;
    ssize_t got;
    do
        got = getrandom(&bits, sizeof bits, 0);
    while (got < 0 && errno == EINTR);
    EL_ASSERT(got == sizeof bits);
    return (el_token)(bits >> 11 | 1);
}
