/* Presents the outcome of a run, to people and to scripts. */
#ifndef EL_CHAOS_REPORT_SUMMARY_H
#define EL_CHAOS_REPORT_SUMMARY_H

#include <stdio.h>

#include "chaos/judge/verdict.h"

/* Prints one row of the table of faults, and before the first row the table's heading. */
void el_print_fault(FILE *out, const el_trace *trace, size_t index);
/* Also fails if anything that was printed to `out` earlier has been lost. */
el_status el_print_summary(FILE *out, const el_evidence *evidence, const el_chaos_verdict *verdict,
                           el_error *err);
el_status el_write_json_report(const char *path, const el_evidence *evidence,
                               const el_chaos_verdict *verdict, el_error *err);

#endif
