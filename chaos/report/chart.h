/* The report's figures, as inline SVG. Steps and checkpoints are drawn once a pixel at most, and
 * each kind of fault has its own row, so a figure stays legible however long the run. A failure to
 * write stays on the stream. */
#ifndef EL_CHAOS_REPORT_CHART_H
#define EL_CHAOS_REPORT_CHART_H

#include <stdio.h>

#include "chaos/trace/trace.h"

/* As fprintf, for markup that holds no text from outside. */
void el_markup(FILE *out, const char *format, ...) EL_PRINTF(2);
void el_markup_text(FILE *out, const char *text);

void el_chart_timeline(FILE *out, const el_trace *run);
/* `reference` may be NULL. */
void el_chart_loss(FILE *out, const el_trace *run, const el_trace *reference);
void el_chart_pauses(FILE *out, const el_trace *run);

#endif
