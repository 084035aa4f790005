/* Background threads. */
#ifndef EL_COMMON_BASE_THREAD_H
#define EL_COMMON_BASE_THREAD_H

#include <pthread.h>

#include "common/base/error.h"

/* The thread blocks every signal, so that it takes none that the program is waiting for. `purpose`
 * completes "a thread to ...". */
el_status el_thread_start(pthread_t *out, void *(*run)(void *), void *argument, const char *purpose,
                          el_error *err);

#endif
