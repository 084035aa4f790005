/* What stands behind a unique id: a detached thread in the process that made it. It waits for every
 * rank to check in, links them in pairs, and ends. As in NCCL, nothing else can end it. */
#ifndef EL_TESTS_NCCL_LISTENER_H
#define EL_TESTS_NCCL_LISTENER_H

#include "common/base/random.h"

#pragma GCC visibility push(hidden)

/* Returns the token to connect to. */
el_token listener_start(void);

#pragma GCC visibility pop

#endif
