/* Messages for people, on standard error. Each is one write, so lines from several threads or
 * processes do not mix. They go through console.h, so none holds up its caller for long. */
#ifndef EL_COMMON_BASE_LOG_H
#define EL_COMMON_BASE_LOG_H

#include <stdbool.h>

#include "common/base/error.h"

void el_log(const char *format, ...) EL_PRINTF(1);
void el_warn(const char *format, ...) EL_PRINTF(1);
/* Whether a line can be redrawn there. */
bool el_log_is_terminal(void);
/* Prints the error and returns the exit code that it calls for. */
int el_report_error(const el_error *err);

#endif
