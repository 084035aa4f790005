/* Which of the faults that were asked for can be injected. One that came with "all" is left out
 * with a note, and one that was named is an error. */
#ifndef EL_CHAOS_INJECT_SCOPE_H
#define EL_CHAOS_INJECT_SCOPE_H

#include "chaos/settings.h"
#include "chaos/trace/trace.h"

/* By the options, and by what this machine allows. */
el_status el_scope_to_machine(el_chaos_settings *settings, el_error *err);
/* By how the job saved in its reference run. */
el_status el_scope_to_job(el_chaos_settings *settings, const el_trace *reference, el_error *err);
/* Also sets the variables, in our own environment, with which faults in an exchange or a catch-up
 * can land on a model of that size. */
el_status el_scope_to_weights(el_chaos_settings *settings, uint64_t weight_bytes, el_error *err);

#endif
