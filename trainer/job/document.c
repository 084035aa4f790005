#include "trainer/job/document.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/files.h"
#include "common/base/text.h"

static const char BYTE_ORDER_MARK[] = "\xEF\xBB\xBF";
static const char SPACE[] = " \t\r\n";

static bool is_utf16(const char *text, size_t bytes)
{
    if (el_starts_with(text, "\xFF\xFE") || el_starts_with(text, "\xFE\xFF")) return true;
    return bytes >= 4 && (text[0] == '\0') != (text[1] == '\0') &&
           (text[0] == '\0') == (text[2] == '\0') && (text[1] == '\0') == (text[3] == '\0');
}

/* Just after the string that opens at `at`, or the end of the line or the text if it does not
 * close. */
static char *skip_string(char *at, const char *end)
{
    for (at++; at < end && *at != '"' && *at != '\n'; at++)
        if (*at == '\\' && at + 1 < end) at++;
    return at + (at < end);
}

/* Just after the comment that starts at `at`; `at` itself if there is none, and NULL if it never
 * ends. */
static char *skip_comment(char *at, char *end)
{
    if (*at == '#' || el_starts_with(at, "//")) return at + strcspn(at, "\r\n");
    if (!el_starts_with(at, "/*")) return at;
    char *close = memmem(at + 2, (size_t)(end - at - 2), "*/", 2);
    return close ? close + 2 : NULL;
}

static size_t line_of(const char *text, const char *at)
{
    size_t line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

/* Overwrites comments, and commas after a last item, with spaces. That leaves JSON, in which all
 * else is still on its line and in its column. */
static el_status make_strict(const char *path, char *text, size_t bytes, el_error *err)
{
    char *end = text + bytes;
    char *comma = NULL; /* if it was the last thing seen, and followed an item */
    char last = '[';
    for (char *at = text; at < end;) {
        char *after = skip_comment(at, end);
        if (!after)
            return el_fail(err, EL_INVALID, "%s: line %zu: this comment is never closed with */",
                           path, line_of(text, at));
        if (after > at) {
            for (; at < after; at++)
                if (*at != '\n') *at = ' ';
        } else if (*at && strchr(SPACE, *at)) {
            at++;
        } else {
            if (comma && (*at == '}' || *at == ']')) *comma = ' ';
            comma = *at == ',' && !strchr("[{,:", last) ? at : NULL;
            last = *at;
            at = *at == '"' ? skip_string(at, end) : at + 1;
        }
    }
    return EL_OK;
}

static bool ends_in(const char *text, size_t bytes, const char *ending)
{
    return bytes >= strlen(ending) && el_starts_with(text + bytes - strlen(ending), ending);
}

/* A backslash and any character; or \u, fewer than four digits and any character. */
static bool ends_in_bad_escape(const char *text, size_t bytes)
{
    size_t rest = bytes > 0 ? bytes - 1 : 0;
    if (ends_in(text, rest, "\\")) return true;
    while (rest > 0 && bytes - rest < 4 && isxdigit((unsigned char)text[rest - 1]))
        rest--;
    return ends_in(text, rest, "\\u");
}

/* Names the habit behind a syntax error, from the token at whose end the parser stopped. */
static const char *syntax_hint(const char *text, const json_error_t *problem)
{
    static const struct {
        const char *ending, *hint;
    } habits[] = {
        {"'", "; JSON takes only double quotes"},
        {"\xE2\x80\x9C", "; use plain \" quotes, not typographic ones"},
        {"True", "; write true"},
        {"False", "; write false"},
        {"None", "; write null"},
        {"\"", "; is a comma missing before it?"},
    };
    if (json_error_code(problem) == json_error_invalid_utf8) return "; save the file as UTF-8";
    if (json_error_code(problem) != json_error_invalid_syntax) return "";
    size_t parsed = (size_t)problem->position;
    if (ends_in_bad_escape(text, parsed) && !ends_in(text, parsed, "\""))
        return "; write each \\ as \\\\";
    for (size_t i = 0; i < EL_COUNT(habits); i++)
        if (ends_in(text, parsed, habits[i].ending)) return habits[i].hint;
    return "";
}

static el_status parse(const char *path, char *text, size_t bytes, json_t **out, el_error *err)
{
    if (is_utf16(text, bytes))
        return el_fail(err, EL_INVALID, "%s: it is UTF-16 text; save it as UTF-8", path);
    if (el_starts_with(text, BYTE_ORDER_MARK)) {
        text += strlen(BYTE_ORDER_MARK);
        bytes -= strlen(BYTE_ORDER_MARK);
    }
    EL_TRY(make_strict(path, text, bytes, err));
    if (strspn(text, SPACE) == bytes) return el_fail(err, EL_INVALID, "%s: it is empty", path);

    json_error_t problem;
    json_t *document = json_loadb(text, bytes, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &problem);
    if (!document)
        return el_fail(err, EL_INVALID, "%s: line %d, column %d: %s%s", path, problem.line,
                       problem.column, problem.text, syntax_hint(text, &problem));
    *out = document;
    return EL_OK;
}

el_status el_document_read(const char *path, const char *copy, json_t **out, el_error *err)
{
    char *text;
    size_t bytes;
    EL_TRY(
        el_read_file(copy ? copy : path, EL_JOB_FILE_LIMIT_BYTES, EL_INVALID, &text, &bytes, err));
    el_status status = parse(path, text, bytes, out, err);
    free(text);
    return status;
}
