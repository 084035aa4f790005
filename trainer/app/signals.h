/* Turns SIGTERM, SIGINT, SIGHUP and SIGUSR1 into a request to leave, on a thread of its own. While
 * no job is open yet, and on a second SIGINT, the process exits at once with ELASTIC_EXIT_LEFT. */
#ifndef EL_TRAINER_APP_SIGNALS_H
#define EL_TRAINER_APP_SIGNALS_H

#include <pthread.h>
#include <signal.h>

#include "common/base/error.h"
#include "elastic.h"

typedef struct {
    sigset_t watched;
    pthread_t thread;
    pthread_mutex_t mutex;
    elastic_job *job;
    bool stopping;
} el_signals;

/* Call this before any other thread exists, so that all inherit its mask. It also ignores
 * SIGPIPE. */
el_status el_signals_start(el_signals *signals, el_error *err);
/* The job must stay open until el_signals_stop. */
void el_signals_attach(el_signals *signals, elastic_job *job);
/* The signals stay blocked, so a late one cannot change the exit code. */
void el_signals_stop(el_signals *signals);

#endif
