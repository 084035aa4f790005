#include "common/workdir/event_runs.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "common/base/error.h"

enum { RUNS_PER_DOUBLING = 512, MOST_DIGITS = 18 };

/* Every line ends in a newline, which ends any number too. */
typedef struct {
    const char *start, *end;
} event_line;

static event_line line_at(const char *text, const char *end)
{
    return (event_line){text, (const char *)memchr(text, '\n', (size_t)(end - text)) + 1};
}

/* What follows the label, or NULL. It is nearly always where it was in the line before: `*at`. */
static inline const char *find(event_line line, const char *label, size_t *at)
{
    size_t length = strlen(label);
    size_t bytes = (size_t)(line.end - line.start);
    if (*at + length >= bytes || memcmp(line.start + *at, label, length) != 0) {
        const char *found = memmem(line.start, bytes, label, length);
        if (!found) return NULL;
        *at = (size_t)(found - line.start);
    }
    return line.start + *at + length;
}

static inline bool ends_with(event_line line, const char *ending)
{
    size_t length = strlen(ending);
    return (size_t)(line.end - line.start) >= length &&
           memcmp(line.end - length, ending, length) == 0;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* 0 if there is none. */
static int64_t read_integer(const char *text)
{
    int64_t value = 0;
    for (int i = 0; text && i < MOST_DIGITS && is_digit(text[i]); i++)
        value = 10 * value + (text[i] - '0');
    return value;
}

/* Several times as fast as strtod, whatever the locale. NaN if there is no number. */
static double read_real(const char *text)
{
    static const double tens[] = {1,    1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8, 1e9,
                                  1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18};
    bool negative = text && *text == '-';
    if (!text || !is_digit(text[negative])) return NAN;
    int64_t digits = 0, exponent = 0;
    bool in_fraction = false;
    for (text += negative; is_digit(*text) || (*text == '.' && !in_fraction); text++) {
        if (*text == '.') {
            in_fraction = true;
        } else if (digits < INT64_MAX / 100) {
            digits = 10 * digits + (*text - '0');
            exponent -= in_fraction;
        } else {
            exponent += !in_fraction;
        }
    }
    if (*text == 'e' || *text == 'E')
        exponent +=
            text[1] == '-' ? -read_integer(text + 2) : read_integer(text + 1 + (text[1] == '+'));
    double value = exponent <= 0 && -exponent < (int64_t)EL_COUNT(tens)
                       ? (double)digits / tens[-exponent]
                       : (double)digits * pow(10, (double)exponent);
    return negative ? -value : value;
}

/* Moves the scanner past the line. Returns whether it is a usual step that follows another. */
static bool scan(el_event_scanner *s, event_line line)
{
    int64_t step = s->step, generation = s->generation;
    s->step = read_integer(find(line, ", \"event\": \"step\", \"step\": ", &s->step_at));
    s->generation = read_integer(find(line, ", \"generation\": ", &s->generation_at));
    return step > 0 && s->step == step + 1 && s->generation == generation &&
           ends_with(line, "}\n") && !ends_with(line, "}}\n") &&
           !ends_with(line, "\"skipped\": true}\n");
}

/* The last step of any run that has this one. */
static int64_t bound_of(int64_t step)
{
    int64_t width = 1;
    while (2 * width <= (step - 1) / RUNS_PER_DOUBLING)
        width *= 2;
    return (step + width - 1) / width * width;
}

el_event_run el_event_run_next(el_event_scanner *scanner, const char *text, const char *end)
{
    event_line last = line_at(text, end);
    int64_t lines = 1;
    int64_t bound = scan(scanner, last) ? bound_of(scanner->step) : 0;
    while (last.end < end && scanner->step < bound) {
        el_event_scanner ahead = *scanner;
        event_line next = line_at(last.end, end);
        if (!scan(&ahead, next)) break;
        *scanner = ahead;
        last = next;
        lines++;
    }
    double time = read_real(find(last, "\"time\": ", &(size_t){1}));
    return (el_event_run){text,
                          last.start,
                          last.end,
                          lines,
                          scanner->step,
                          scanner->generation,
                          isfinite(time) ? time : 0};
}

json_t *el_event_run_merge(const el_event_run *run, int64_t steps)
{
    double sum = 0, least = INFINITY, most = -INFINITY;
    int64_t samples = 0, losses = 0;
    size_t samples_at = 0, loss_at = 0;
    event_line line = {run->first, run->first};
    for (int64_t left = run->lines; left > 0; left--) {
        line = line_at(line.end, run->end);
        if (left > steps) continue;
        samples += (uint32_t)read_integer(find(line, ", \"samples\": ", &samples_at));
        double loss = read_real(find(line, ", \"loss\": ", &loss_at));
        if (!isfinite(loss)) continue;
        losses++;
        sum += loss;
        least = EL_MIN(least, loss);
        most = EL_MAX(most, loss);
    }
    json_t *merged =
        json_pack("{s:I, s:I}", "steps", (json_int_t)steps, "samples", (json_int_t)samples);
    if (losses > 0)
        (void)json_object_update_new(merged,
                                     json_pack("{s:f, s:f, s:f}", "loss_mean", sum / (double)losses,
                                               "loss_min", least, "loss_max", most));
    return merged;
}
