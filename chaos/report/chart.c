#include "chaos/report/chart.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "chaos/judge/training_pause.h"

enum {
    LEFT = 130,
    PLOT = 840,
    WIDTH = LEFT + PLOT + 30,
    ROW = 16,
    AXIS = 40,
    LOSS_HEIGHT = 240,
    LOSS_POINTS = PLOT / 2,
    TICKS = 8,
    LANE_LIMIT = 2 * EL_TRACE_NODE_LIMIT,
    LETTER_WIDTH = 7,
};

typedef struct {
    double low, high;
} span;

void el_markup(FILE *out, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    (void)vfprintf(out, format, args);
    va_end(args);
}

void el_markup_text(FILE *out, const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool special = *c == '<' || *c == '>' || *c == '&' || *c == '"' || *c == '\'';
        el_markup(out, special ? "&#%d;" : "%c", *c < ' ' ? ' ' : *c);
    }
}

static void widen(span *range, double value)
{
    *range = (span){fmin(range->low, value), fmax(range->high, value)};
}

static double part_of(span range, double value)
{
    return range.high > range.low ? (value - range.low) / (range.high - range.low) : 0;
}

static double x_of(span range, double value)
{
    return LEFT + PLOT * part_of(range, value);
}

/* 1, 2 or 5 times a power of ten. */
static double tick_distance(span range)
{
    double rough = fmax(range.high - range.low, 1e-9) / TICKS;
    double power = pow(10, floor(log10(rough)));
    return power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2);
}

static void open_figure(FILE *out, const char *label, size_t height)
{
    el_markup(out,
              "<svg viewBox=\"0 0 %d %zu\" role=\"img\" aria-label=\"%s\" font-size=\"11\" "
              "font-family=\"sans-serif\" fill=\"#444\">\n",
              WIDTH, height + AXIS, label);
}

static void draw_tick(FILE *out, double x, size_t height, double value)
{
    el_markup(out,
              "<path d=\"M%.1f 0V%zu\" stroke=\"#e4e4e4\"/>"
              "<text x=\"%.1f\" y=\"%zu\" text-anchor=\"middle\">%.10g</text>\n",
              x, height + 4, x, height + 16, value);
}

static void close_figure(FILE *out, const char *unit, size_t height)
{
    el_markup(out, "<text x=\"%d\" y=\"%zu\" text-anchor=\"middle\">%s</text></svg>\n",
              LEFT + PLOT / 2, height + AXIS - 6, unit);
}

/* Counts from the start of the range. */
static void draw_ticks(FILE *out, span range, size_t height)
{
    double distance = tick_distance(range);
    for (int i = 0; i * distance <= range.high - range.low; i++)
        draw_tick(out, x_of(range, range.low + i * distance), height, i * distance);
}

static void label_row(FILE *out, size_t row, const char *label)
{
    el_markup(out, "<text x=\"%d\" y=\"%zu\" text-anchor=\"end\">%s</text>\n", LEFT - 8,
              row * ROW + 12, label);
}

/* Gives each kind that occurs a row, from `first` on, and returns the row after the last. */
static size_t assign_rows(const el_trace *run, size_t first, size_t rows[EL_FAULT_KINDS])
{
    bool occurs[EL_FAULT_KINDS] = {0};
    for (size_t i = 0; i < run->fault_count; i++)
        occurs[run->faults[i].kind] = true;
    for (size_t kind = 0; kind < EL_FAULT_KINDS; kind++)
        rows[kind] = occurs[kind] ? first++ : SIZE_MAX;
    return first;
}

static void label_kinds(FILE *out, const size_t rows[EL_FAULT_KINDS])
{
    for (el_fault_kind kind = 0; (size_t)kind < EL_FAULT_KINDS; kind++)
        if (rows[kind] != SIZE_MAX) label_row(out, rows[kind], el_fault_name(kind));
}

static void describe_fault(FILE *out, const el_trace *run, size_t index)
{
    const el_fault *fault = &run->faults[index];
    el_markup(out, "<title>%zu: %s of ", index + 1, el_fault_name(fault->kind));
    el_markup_text(out, el_trace_victim(run, fault));
    el_markup(out, " at step %" PRId64 "</title>", fault->step);
}

/* A tick on the node's bar for each fault that struck it. */
static void mark_node(FILE *out, const el_trace *run, span time, size_t node, size_t lane)
{
    for (size_t i = 0; i < run->fault_count; i++) {
        const el_fault *fault = &run->faults[i];
        if (fault->node == node && fault->kind != EL_JOIN_NODE &&
            el_fault_strikes_one_node(fault->kind))
            el_markup(out, "<path d=\"M%.1f %zuv4\" stroke=\"#c2410c\"/>", x_of(time, fault->time),
                      lane * ROW + 11);
    }
}

static void draw_node(FILE *out, const el_trace *run, span time, size_t index, size_t lane)
{
    const el_trace_node *node = &run->nodes[index];
    double x = x_of(time, node->first_time);
    double width = fmax(x_of(time, node->last_time) - x - 0.5, 0.7);
    el_markup(out, "<rect x=\"%.1f\" y=\"%zu\" width=\"%.1f\" height=\"%d\" fill=\"%s\"><title>", x,
              lane * ROW + 1, width, ROW - 2, index % 2 ? "#bfdbfe" : "#93c5fd");
    el_markup_text(out, node->name);
    el_markup(out, "</title></rect>\n");
    mark_node(out, run, time, index, lane);
    if (width < (double)(LETTER_WIDTH * strlen(node->name))) return;
    el_markup(out, "<text x=\"%.1f\" y=\"%zu\" font-size=\"10\">", x + 3, lane * ROW + 10);
    el_markup_text(out, node->name);
    el_markup(out, "</text>\n");
}

/* A node takes the first lane that is free. Returns their number; draws only if `out` is set. */
static size_t lay_out_nodes(FILE *out, const el_trace *run, span time)
{
    double busy_until[LANE_LIMIT] = {0};
    size_t lanes = 0;
    for (size_t i = 0; i < run->node_count; i++) {
        const el_trace_node *node = &run->nodes[i];
        if (node->first_time == 0) continue;
        size_t lane = 0;
        while (lane + 1 < LANE_LIMIT && busy_until[lane] > node->first_time)
            lane++;
        busy_until[lane] = node->last_time;
        lanes = EL_MAX(lanes, lane + 1);
        if (out) draw_node(out, run, time, i, lane);
    }
    return lanes;
}

static void draw_checkpoints(FILE *out, const el_trace *run, span time, size_t row)
{
    label_row(out, row, "checkpoints");
    el_markup(out, "<path stroke=\"#15803d\" d=\"M0 0");
    double last_x = 0;
    for (size_t i = 0; i < run->notice_count; i++) {
        double x = x_of(time, run->notices[i].time);
        if (run->notices[i].kind != EL_NOTICE_CHECKPOINT || x < last_x + 1) continue;
        el_markup(out, "M%.1f %zuv%d", x, row * ROW + 4, ROW - 8);
        last_x = x;
    }
    el_markup(out, "\"/>\n");
}

void el_chart_timeline(FILE *out, const el_trace *run)
{
    span time = {INFINITY, -INFINITY};
    for (size_t i = 0; i < run->node_count; i++) {
        if (run->nodes[i].first_time == 0) continue;
        widen(&time, run->nodes[i].first_time);
        widen(&time, run->nodes[i].last_time);
    }
    if (time.low > time.high) return;
    size_t lanes = lay_out_nodes(NULL, run, time);
    size_t rows[EL_FAULT_KINDS];
    size_t height = ROW * assign_rows(run, lanes + 1, rows);
    open_figure(out, "Timeline", height);
    draw_ticks(out, time, height);
    label_row(out, 0, "nodes");
    lay_out_nodes(out, run, time);
    draw_checkpoints(out, run, time, lanes);
    label_kinds(out, rows);
    for (size_t i = 0; i < run->fault_count; i++) {
        const el_fault *fault = &run->faults[i];
        double x = x_of(time, fault->time);
        double end = x_of(time, fault->end_time > 0 ? fault->end_time : time.high);
        el_markup(out, "<rect x=\"%.1f\" y=\"%zu\" width=\"%.1f\" height=\"%d\" fill=\"#c2410c\">",
                  x, rows[fault->kind] * ROW + 3, fmax(end - x, 1.5), ROW - 6);
        describe_fault(out, run, i);
        el_markup(out, "</rect>\n");
    }
    close_figure(out, "seconds", height);
}

/* The mean loss in each of LOSS_POINTS runs of steps. */
typedef struct {
    double sums[LOSS_POINTS], counts[LOSS_POINTS];
} curve;

/* A step that was trained again counts once, so that equal runs give equal curves. */
static curve curve_of(const el_trace *trace, span steps, span *losses)
{
    curve line = {{0}, {0}};
    int64_t highest = 0;
    for (size_t i = 0; trace && i < trace->commit_count; i++) {
        const el_trace_commit *commit = &trace->commits[i];
        if (commit->step <= highest) continue;
        highest = commit->step;
        size_t point = (size_t)((LOSS_POINTS - 1) * part_of(steps, (double)commit->step));
        line.sums[point] += commit->loss;
        line.counts[point]++;
    }
    for (size_t point = 0; point < LOSS_POINTS; point++)
        if (line.counts[point] > 0) widen(losses, line.sums[point] / line.counts[point]);
    return line;
}

static double y_of(span losses, double loss)
{
    return 10 + (LOSS_HEIGHT - 20) * (1 - part_of(losses, loss));
}

static void draw_curve(FILE *out, const curve *line, span losses, const char *colour, int width)
{
    el_markup(out,
              "<polyline fill=\"none\" stroke=\"%s\" stroke-width=\"%d\" "
              "stroke-linejoin=\"round\" points=\"",
              colour, width);
    for (size_t point = 0; point < LOSS_POINTS; point++)
        if (line->counts[point] > 0)
            el_markup(out, "%.1f,%.1f ", LEFT + PLOT * (double)point / (LOSS_POINTS - 1),
                      y_of(losses, line->sums[point] / line->counts[point]));
    el_markup(out, "\"/>\n");
}

void el_chart_loss(FILE *out, const el_trace *run, const el_trace *reference)
{
    span steps = {0, 1};
    for (size_t i = 0; i < run->commit_count; i++)
        widen(&steps, (double)run->commits[i].step);
    for (size_t i = 0; reference && i < reference->commit_count; i++)
        widen(&steps, (double)reference->commits[i].step);
    span losses = {INFINITY, -INFINITY};
    curve expected = curve_of(reference, steps, &losses);
    curve actual = curve_of(run, steps, &losses);
    if (!isfinite(losses.high - losses.low)) return;
    open_figure(out, "Loss", LOSS_HEIGHT);
    draw_ticks(out, steps, LOSS_HEIGHT);
    double distance = tick_distance(losses);
    for (int i = 0; i <= TICKS; i++) {
        double loss = (ceil(losses.low / distance) + i) * distance;
        if (loss > losses.high) break;
        el_markup(out,
                  "<path d=\"M%d %.1fh%d\" stroke=\"#e4e4e4\"/>"
                  "<text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%g</text>\n",
                  LEFT, y_of(losses, loss), PLOT, LEFT - 8, y_of(losses, loss) + 4, loss);
    }
    draw_curve(out, &expected, losses, "#fcd34d", 5);
    draw_curve(out, &actual, losses, "#1d4ed8", 1);
    close_figure(out, "step", LOSS_HEIGHT);
}

/* The pause in powers of ten of a millisecond, and at least 0. */
static bool decades_of(const el_trace *run, size_t index, double *out)
{
    el_training_pause pause;
    if (!el_training_pause_measure(run, &run->faults[index], &pause)) return false;
    *out = log10(fmax(1000 * pause.seconds, 1));
    return true;
}

void el_chart_pauses(FILE *out, const el_trace *run)
{
    span decades = {0, 3};
    double value;
    for (size_t i = 0; i < run->fault_count; i++)
        if (decades_of(run, i, &value)) widen(&decades, ceil(value));
    size_t rows[EL_FAULT_KINDS];
    size_t height = ROW * assign_rows(run, 0, rows);
    open_figure(out, "Pauses", height);
    for (int i = 0; i <= (int)decades.high; i++)
        draw_tick(out, x_of(decades, i), height, pow(10, i));
    label_kinds(out, rows);
    for (size_t i = 0; i < run->fault_count; i++) {
        if (!decades_of(run, i, &value)) continue;
        el_markup(out,
                  "<circle cx=\"%.1f\" cy=\"%zu\" r=\"4\" fill=\"#c2410c\" fill-opacity=\".45\">",
                  x_of(decades, value), rows[run->faults[i].kind] * ROW + ROW / 2);
        describe_fault(out, run, i);
        el_markup(out, "</circle>\n");
    }
    close_figure(out, "milliseconds", height);
}
