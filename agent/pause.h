/* Noticing that the agent itself was paused: by SIGSTOP, by a frozen machine, or in a call that
 * blocked. Its timeouts then run out with nobody else to blame, so whatever judges a silence asks
 * here first. The loop reads the clock once a turn, and all parts go by that reading. */
#ifndef EL_AGENT_PAUSE_H
#define EL_AGENT_PAUSE_H

#include <stdbool.h>
#include <stdint.h>

/* One turn of the loop. */
typedef struct {
    uint64_t now_ms;
    uint64_t gap_ms; /* since the turn before */
} el_turn;

static inline el_turn el_turn_after(el_turn last, uint64_t now_ms)
{
    return (el_turn){.now_ms = now_ms, .gap_ms = now_ms - last.now_ms};
}

/* Whether a pause has just used up so much of such a timeout that it must start again. */
static inline bool el_pause_resets_timeout(el_turn turn, uint64_t timeout_ms)
{
    return turn.gap_ms > timeout_ms / 2;
}

#endif
