/* Sorted arrays of 64-bit numbers. */
#ifndef EL_COMMON_BASE_SORT_H
#define EL_COMMON_BASE_SORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void el_sort_u64(uint64_t *values, size_t count);
bool el_sorted_has(const uint64_t *values, size_t count, uint64_t value);

#endif
