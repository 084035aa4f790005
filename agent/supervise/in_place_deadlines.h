/* Ends the workers that hangs.c has judged, and those that overrun their time to leave. */
#ifndef EL_AGENT_IN_PLACE_DEADLINES_H
#define EL_AGENT_IN_PLACE_DEADLINES_H

#include "agent/supervise/in_place.h"

/* el_grace_s, by the saves of these workers. */
uint64_t el_in_place_grace_ms(const el_in_place *in_place);
void el_in_place_watch_for_hangs(el_in_place *in_place, el_moment now);
void el_in_place_enforce_deadlines(el_in_place *in_place, el_moment now);

#endif
