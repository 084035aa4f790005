/* A run as one HTML page that needs no script, no other file and no network. */
#ifndef EL_CHAOS_REPORT_HTML_H
#define EL_CHAOS_REPORT_HTML_H

#include "chaos/judge/verdict.h"

typedef struct {
    const char *title;
    const el_trace *run;
    const el_trace *reference; /* this and the verdict may be NULL */
    const el_chaos_verdict *verdict;
} el_html_report;

el_status el_write_html(const char *path, const el_html_report *page, el_error *err);

#endif
