/* Which committed steps a faulty device may have spoilt. Pure.
 *
 * It is part of the state, but not of its checksum: a vote that breaks half way leaves it on some
 * ranks only, and the next census takes it to the others. */
#ifndef EL_CORE_STATE_DOUBT_H
#define EL_CORE_STATE_DOUBT_H

#include <stdint.h>

/* First steps; 0 for none. */
typedef struct {
    uint64_t from;
    uint64_t convicted_from; /* by a device that was shown to be wrong, until that is acted on */
} el_doubt;

enum { EL_DOUBT_WORDS = 2 };

/* The earlier of two such steps. */
uint64_t el_doubt_earlier(uint64_t a, uint64_t b);
void el_doubt_add(el_doubt *doubt, el_doubt more);

/* For a max-reduction, which gives the earliest steps among the ranks with the most `rollbacks`. */
void el_doubt_encode(el_doubt doubt, uint64_t rollbacks, uint64_t words[EL_DOUBT_WORDS]);
/* A doubt from before the last of `rollbacks` is void. */
el_doubt el_doubt_decode(const uint64_t words[EL_DOUBT_WORDS], uint64_t rollbacks);

#endif
