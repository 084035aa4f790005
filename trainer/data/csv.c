#include "trainer/data/csv.h"

#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";
static const char NO_BREAK_SPACE[] = "\xC2\xA0";

static bool starts_with(const uint8_t *bytes, size_t count, const char *start)
{
    return count >= strlen(start) && memcmp(bytes, start, strlen(start)) == 0;
}

/* `out` has room for three times the bytes, and a NUL. */
static el_status convert(const char *encoding, const uint8_t *bytes, size_t count, char *out,
                         el_error *err)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) return el_fail_errno(err, EL_IO, "cannot read %s", encoding);
    char *in = (char *)bytes;
    char *end = out;
    size_t room = 3 * count;
    bool whole = iconv(converter, &in, &count, &end, &room) != (size_t)-1;
    iconv_close(converter);
    *end = '\0';
    if (whole && out + strlen(out) == end) return EL_OK;
    return el_fail(err, EL_INVALID, "it is not text in a known encoding; save it as CSV in UTF-8");
}

el_status el_csv_decode(const uint8_t *bytes, size_t count, char **out, el_error *err)
{
    if (starts_with(bytes, count, "PK\3\4") || starts_with(bytes, count, "\xD0\xCF\x11\xE0"))
        return el_fail(err, EL_INVALID, "it is a workbook or a ZIP archive; save it as CSV");
    char *text = malloc(3 * count + 1);
    if (!text) return el_fail_nomem(err, "reading it");
    bool wide = starts_with(bytes, count, "\xFF\xFE") || starts_with(bytes, count, "\xFE\xFF");
    el_status status = convert(wide ? "UTF-16" : "UTF-8", bytes, count, text, err);
    if (status == EL_INVALID && !wide && !starts_with(bytes, count, BYTE_ORDER_MARK))
        status = convert("WINDOWS-1252", bytes, count, text, err);
    if (status != EL_OK) {
        free(text);
        return status;
    }
    *out = text;
    return EL_OK;
}

static bool ends_row(char byte)
{
    /* Programs for DOS end a file with Ctrl-Z. */
    return byte == '\0' || byte == '\n' || byte == '\r' || byte == '\x1a';
}

static bool ends_cell(const el_csv *csv, char byte)
{
    return ends_row(byte) || byte == csv->delimiter || (csv->delimiter == ' ' && byte == '\t');
}

/* The bytes of the space that `text` starts with, or 0. Joined files have marks between them. */
static size_t space_at(const char *text)
{
    if (*text == ' ' || *text == '\t') return 1;
    if (*text == *NO_BREAK_SPACE && el_starts_with(text, NO_BREAK_SPACE)) return 2;
    return *text == *BYTE_ORDER_MARK && el_starts_with(text, BYTE_ORDER_MARK) ? 3 : 0;
}

static void skip_spaces(el_csv *csv)
{
    while (space_at(csv->next) > 0 && (csv->delimiter == ' ' || *csv->next != csv->delimiter))
        csv->next += space_at(csv->next);
}

static const char *trim(char *text, size_t length)
{
    size_t start = length;
    size_t end = length;
    text[length] = '\0';
    for (size_t at = 0; at < length;) {
        size_t space = space_at(text + at);
        if (space == 0) {
            start = EL_MIN(start, at);
            end = at + 1;
        }
        at += EL_MAX(space, 1);
    }
    text[end] = '\0';
    return text + start;
}

static char take(el_csv *csv)
{
    char byte = *csv->next++;
    csv->lines_done += byte == '\n' || (byte == '\r' && *csv->next != '\n');
    return byte;
}

static el_status read_cell(el_csv *csv, el_name_list *cells, el_error *err)
{
    char text[EL_CSV_CELL_LIMIT_BYTES + 1];
    size_t length = 0;
    bool quoted = *csv->next == '"';
    csv->next += quoted;
    while (quoted ? *csv->next != '\0' : !ends_cell(csv, *csv->next)) {
        char byte = take(csv);
        if (quoted && byte == '"') {
            quoted = *csv->next == '"';
            if (!quoted) continue;
            csv->next++;
        }
        if (length == EL_CSV_CELL_LIMIT_BYTES)
            return el_fail(err, EL_INVALID, "line %" PRIu32 ": a cell has more than %d bytes%s",
                           csv->line, EL_CSV_CELL_LIMIT_BYTES,
                           quoted ? "; is a quote never closed?" : "");
        text[length++] = byte;
    }
    if (quoted)
        return el_fail(err, EL_INVALID, "line %" PRIu32 ": a quote is never closed", csv->line);
    return el_name_list_add(cells, trim(text, length), 0, false, err);
}

el_status el_csv_read_row(el_csv *csv, el_name_list *cells, el_error *err)
{
    while (*csv->next) {
        el_name_list_clear(cells);
        csv->line = csv->lines_done + 1;
        bool has_text = false;
        for (bool more = true; more; csv->next += more) {
            skip_spaces(csv);
            EL_TRY(read_cell(csv, cells, err));
            has_text |= *el_name_list_at(cells, cells->count - 1) != '\0';
            more = !ends_row(*csv->next);
        }
        while (*csv->next && ends_row(*csv->next))
            take(csv);
        if (has_text) return EL_OK;
    }
    el_name_list_clear(cells);
    return EL_OK;
}
