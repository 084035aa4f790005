/* Counter-based random numbers: a value is a pure function of a key and a counter, so no generator
 * state belongs to any rank. Results depend on these functions bit for bit; never change them. */
#ifndef EL_COMMON_BASE_RANDOM_H
#define EL_COMMON_BASE_RANDOM_H

#include <stddef.h>
#include <stdint.h>

#include "common/base/machine.h"

/* The SplitMix64 finaliser (Steele, Lea and Flood, 2014). */
EL_DEVICE_FUNCTION uint64_t el_random_mix(uint64_t x)
{
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

/* el_random, for loops and kernels. */
EL_DEVICE_FUNCTION uint64_t el_random_inline(uint64_t key, uint64_t counter)
{
    const uint64_t golden = 0x9e3779b97f4a7c15U;
    return el_random_mix(el_random_mix(key + golden) + (counter + 1) * golden);
}

/* The result also serves as the key of a further stream. */
uint64_t el_random(uint64_t key, uint64_t counter);
/* Uniform in [0, 1). */
double el_random_unit(uint64_t key, uint64_t counter);
/* A key for the stream with this name. */
uint64_t el_random_named(uint64_t key, const char *name);
/* Element `position` of a random permutation of 0..count-1, in constant memory. */
uint64_t el_random_permute(uint64_t key, uint64_t count, uint64_t position);

/* An unpredictable name from the operating system: positive, and safe as a JSON integer. */
typedef int64_t el_token;
el_token el_token_create(void);

#endif
