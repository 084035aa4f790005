#include "trainer/metrics/progress_bar.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/console.h"
#include "common/base/log.h"
#include "common/base/text.h"

enum { LINE_BYTES = 200, USUAL_COLUMNS = 80, BAR_CELLS = 10, MAX_BAR_CELLS = 40 };

static const double REDRAW_SECONDS = 0.25;
static const double LOG_SECONDS = 5;
static const double MEMORY_SECONDS = 5; /* how long the speed takes to follow a change */

void el_progress_bar_init(el_progress_bar *bar)
{
    *bar = (el_progress_bar){.terminal = el_log_is_terminal()};
}

static void draw(const char *text)
{
    char line[LINE_BYTES + 8];
    el_format(line, sizeof line, "\r%s\033[K", text);
    el_console_write(STDERR_FILENO, line, strlen(line));
    el_console_settle(); /* or the library's next message could overtake it */
}

void el_progress_bar_deinit(el_progress_bar *bar)
{
    if (bar->drawn) draw("");
    bar->drawn = false;
}

static bool is_last(const el_progress_bar_step *step)
{
    return step->step == step->total_steps;
}

bool el_progress_bar_update(el_progress_bar *bar, const el_progress_bar_step *step,
                            double now_seconds)
{
    double seconds = fmax(step->seconds, 1e-6);
    double kept = exp(-seconds / MEMORY_SECONDS);
    bar->recent.steps = kept * bar->recent.steps + 1;
    bar->recent.samples = kept * bar->recent.samples + (double)step->samples;
    bar->recent.seconds = kept * bar->recent.seconds + seconds;
    bar->last = *step;

    double interval = bar->terminal ? REDRAW_SECONDS : LOG_SECONDS;
    if (bar->started && !is_last(step) && now_seconds < bar->shown_seconds + interval) return false;
    bar->started = true;
    bar->shown_seconds = now_seconds;
    return true;
}

double el_progress_bar_samples_per_second(const el_progress_bar *bar)
{
    return bar->recent.samples / bar->recent.seconds;
}

/* It shows the epoch, and grows with the terminal. */
static void append_bar(char *out, size_t size, const el_progress_bar_step *step, size_t columns)
{
    size_t cells =
        EL_MIN(BAR_CELLS + (columns - EL_MIN(columns, USUAL_COLUMNS)) / 2, MAX_BAR_CELLS);
    size_t filled = cells * step->step_in_epoch / EL_MAX(step->steps_per_epoch, 1);
    el_append(out, size, "[");
    for (size_t i = 0; i < cells; i++)
        el_append(out, size, "%c", i < filled ? '#' : '.');
    el_append(out, size, "] ");
}

void el_progress_bar_format(char *out, size_t size, const el_progress_bar *bar)
{
    const el_progress_bar_step *step = &bar->last;
    bool has_bar = bar->terminal && !is_last(step);
    char nodes[32];
    el_format(nodes, sizeof nodes, "  %" PRIu64 " node%s", step->nodes, el_plural(step->nodes));
    char line[LINE_BYTES] = "";
    if (has_bar) append_bar(line, sizeof line, step, size);
    el_append(line, sizeof line,
              "epoch %" PRIu64 "/%" PRIu64 "  step %" PRIu64 "/%" PRIu64
              "  loss %.4f  %.0f images/s%s",
              step->epoch, step->epochs, step->step, step->total_steps, step->loss,
              el_progress_bar_samples_per_second(bar), has_bar ? "" : nodes);
    if (!is_last(step)) {
        double step_seconds = bar->recent.seconds / bar->recent.steps;
        el_append(line, sizeof line, "  ");
        el_append_duration(line, sizeof line,
                           (double)(step->total_steps - step->step) * step_seconds);
        el_append(line, sizeof line, " left");
    }
    /* Beside the bar not all fields may fit, and this is the one to lose. */
    if (has_bar) el_append(line, sizeof line, "%s", nodes);
    /* Half a number would mislead, so whole fields go. */
    size_t length = strlen(line);
    if (length >= size) {
        length = size - 1;
        while (length > 0 && !el_starts_with(line + length, "  "))
            length--;
    }
    el_format(out, size, "%.*s", (int)length, line);
}

static size_t terminal_columns(void)
{
    struct winsize window;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0) return USUAL_COLUMNS;
    return window.ws_col;
}

void el_progress_bar_show(el_progress_bar *bar)
{
    char line[LINE_BYTES];
    bar->drawn = bar->terminal && !is_last(&bar->last);
    if (bar->drawn) {
        /* The last column stays free, since some terminals wrap as soon as it is filled. */
        size_t columns = terminal_columns();
        el_progress_bar_format(line, EL_MIN(columns, sizeof line), bar);
        draw(line);
    } else {
        el_progress_bar_format(line, sizeof line, bar);
        el_log("%s", line);
    }
}
