/* Being the first process of a container. The kernel hands that process every orphan, keeps from it
 * each signal that it has no handler for, and kills all others when it ends. The agent is not
 * written for that, so the first process stays behind as a small init, and the agent is its child.
 */
#ifndef EL_AGENT_INIT_H
#define EL_AGENT_INIT_H

#include "common/base/error.h"

/* Does nothing unless this is process 1. Then it returns in a child only, while process 1 passes on
 * signals, collects orphans, and exits with the child's code, or with 128 + its fatal signal. */
el_status el_init_split_off(el_error *err);

#endif
