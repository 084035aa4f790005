#include "common/base/thread.h"

#include <errno.h>
#include <signal.h>

el_status el_thread_start(pthread_t *out, void *(*run)(void *), void *argument, const char *purpose,
                          el_error *err)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int result = pthread_create(out, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (result == 0) return EL_OK;
    errno = result;
    return el_fail_errno(err, EL_IO, "cannot start a thread to %s", purpose);
}
