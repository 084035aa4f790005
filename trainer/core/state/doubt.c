#include "trainer/core/state/doubt.h"

#include "storage/store/store.h"

uint64_t el_doubt_earlier(uint64_t a, uint64_t b)
{
    return a == 0 || b == 0 ? a + b : EL_MIN(a, b);
}

void el_doubt_add(el_doubt *doubt, el_doubt more)
{
    doubt->from = el_doubt_earlier(doubt->from, more.from);
    doubt->convicted_from = el_doubt_earlier(doubt->convicted_from, more.convicted_from);
}

static uint64_t encode(uint64_t step, uint64_t rollbacks)
{
    return step > 0 ? el_order_of(rollbacks + 1, 0) - step : 0;
}

static uint64_t decode(uint64_t word, uint64_t rollbacks)
{
    bool is_current = word > 0 && el_order_rollbacks(word) == rollbacks;
    return is_current ? el_order_of(rollbacks + 1, 0) - word : 0;
}

void el_doubt_encode(el_doubt doubt, uint64_t rollbacks, uint64_t words[EL_DOUBT_WORDS])
{
    words[0] = encode(doubt.from, rollbacks);
    words[1] = encode(doubt.convicted_from, rollbacks);
}

el_doubt el_doubt_decode(const uint64_t words[EL_DOUBT_WORDS], uint64_t rollbacks)
{
    return (el_doubt){decode(words[0], rollbacks), decode(words[1], rollbacks)};
}
