#include "trainer/core/group/ballot.h"

/* In the order of the words on the wire. Those that are summed come first. */
#define FIELDS(X)                                                                                  \
    X(weight.whole)                                                                                \
    X(weight.fraction)                                                                             \
    X(unfinished)                                                                                  \
    X(retracted)                                                                                   \
    X(superseded)                                                                                  \
    X(leaving)                                                                                     \
    X(staying)                                                                                     \
    X(failing)                                                                                     \
    X(suspect_next)                                                                                \
    X(stopping)                                                                                    \
    X(finishing)                                                                                   \
    X(retry_nccl)                                                                                  \
    X(run_ms)                                                                                      \
    X(time_us)                                                                                     \
    X(checksum.value)                                                                              \
    X(checksum.complement)                                                                         \
    X(save.due)                                                                                    \
    X(save.owed)                                                                                   \
    X(save.working)                                                                                \
    X(save.waiting)                                                                                \
    X(save.failed)                                                                                 \
    X(save.suspect)                                                                                \
    X(save.hold_overdue)                                                                           \
    X(save.saved_version)

#define ONE(field) 1,
_Static_assert(sizeof((char[]){FIELDS(ONE)}) == EL_BALLOT_WORDS, "each field has a word");

el_comparison el_comparison_of(uint64_t value)
{
    return (el_comparison){value, ~value};
}

bool el_comparison_is_equal(el_comparison comparison)
{
    return comparison.value == ~comparison.complement;
}

void el_ballot_encode(const el_ballot *ballot, uint64_t words[EL_BALLOT_WORDS])
{
#define PUT(field) *words++ = ballot->field;
    FIELDS(PUT)
}

el_ballot el_ballot_decode(const uint64_t words[EL_BALLOT_WORDS])
{
    el_ballot ballot = {0};
#define GET(field) ballot.field = *words++;
    FIELDS(GET)
    return ballot;
}
