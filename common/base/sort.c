#include "common/base/sort.h"

#include <stdlib.h>

static int compare(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

void el_sort_u64(uint64_t *values, size_t count)
{
    if (count > 0) qsort(values, count, sizeof *values, compare);
}

bool el_sorted_has(const uint64_t *values, size_t count, uint64_t value)
{
    return count > 0 && bsearch(&value, values, count, sizeof *values, compare);
}
