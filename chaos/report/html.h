/* A run as one HTML page that needs no script, no other file and no network. */
#ifndef EL_CHAOS_REPORT_HTML_H
#define EL_CHAOS_REPORT_HTML_H

#include "chaos/judge/verdict.h"

typedef struct {
    const char *title;
    const el_history *run;
    const el_history *reference; /* this and the verdict may be NULL */
    const el_verdict *verdict;
} el_page;

el_status el_write_html(const char *path, const el_page *page, el_error *err);

#endif
