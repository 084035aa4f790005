#include "agent/monitor/page.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/error.h"

#define PLACE "/*DATA*/"

/* Without a "<", no name can end the element that holds the data. */
static int write_escaped(const char *bytes, size_t count, void *out)
{
    for (size_t i = 0; i < count; i++)
        if ((bytes[i] == '<' ? fputs("\\u003c", out) : fputc(bytes[i], out)) < 0) return -1;
    return 0;
}

char *el_page_render(const json_t *data)
{
    const char *page = (const char *)el_page_bytes;
    const char *place = strstr(page, PLACE);
    EL_ASSERT(place);
    char *text = NULL;
    size_t bytes;
    FILE *out = open_memstream(&text, &bytes);
    if (!out) return NULL;
    int failed = fprintf(out, "%.*s", (int)(place - page), page) < 0 ||
                 json_dump_callback(data ? data : json_null(), write_escaped, out,
                                    JSON_COMPACT | JSON_ENCODE_ANY) != 0 ||
                 fputs(place + strlen(PLACE), out) < 0;
    if (fclose(out) == 0 && !failed) return text;
    free(text);
    return NULL;
}
