/* A status for people. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "agent/ctl/commands.h"
#include "common/base/json.h"
#include "common/base/text.h"

enum { LINE_BYTES = 8192, CHANGES_SHOWN = 8 };

typedef struct {
    char text[40];
} words;

void el_ctl_print(const char *format, ...)
{
    char line[LINE_BYTES];
    va_list args;
    va_start(args, format);
    el_vformat(line, sizeof line, format, args);
    va_end(args);
    el_make_printable(line);
    for (char *newline = line; (newline = strchr(newline, '\n'));)
        *newline = ' ';
    printf("%s\n", line);
}

static words duration(double seconds)
{
    words w = {""};
    if (seconds < 1)
        el_format(w.text, sizeof w.text, "%.0f ms", EL_MAX(seconds, 0) * 1000);
    else
        el_append_duration(w.text, sizeof w.text, seconds);
    return w;
}

static words age_of(const json_t *status, double time)
{
    words w = {""};
    el_append_duration(w.text, sizeof w.text, EL_MAX(el_json_real(status, "time") - time, 0));
    return w;
}

static bool has(const json_t *object, const char *key)
{
    return json_is_number(json_object_get(object, key));
}

static void show_heading(const json_t *status)
{
    char line[LINE_BYTES];
    size_t members = 0;
    size_t i;
    const json_t *node;
    json_array_foreach (json_object_get(status, "nodes"), i, node) {
        members += el_same(el_json_text(node, "role"), "member");
    }
    int64_t world = el_json_integer(status, "world");
    el_format(line, sizeof line, "Job %s: %s", el_json_text(status, "job"),
              el_json_text(status, "state"));
    if (world > 0)
        el_append(line, sizeof line,
                  ", with %zu node%s and %" PRId64 " worker%s in generation %" PRId64, members,
                  el_plural(members), world, el_plural((size_t)world),
                  el_json_integer(status, "generation"));
    if (has(status, "min_nodes"))
        el_append(line, sizeof line, " (--nodes %" PRId64 ":%" PRId64 ")",
                  el_json_integer(status, "min_nodes"), el_json_integer(status, "max_nodes"));
    el_ctl_print("%s", line);
    if (has(status, "micro_batches") && world > el_json_integer(status, "micro_batches"))
        el_ctl_print("warning: only %" PRId64
                     " of the workers can be busy, one for each micro-batch of a step",
                     el_json_integer(status, "micro_batches"));
    if (json_array_size(json_object_get(status, "nodes")) > 0 && !has(status, "min_nodes"))
        el_ctl_print("warning: no agent has answered");
}

static void show_steps(const json_t *status)
{
    if (!has(status, "step_time")) return;
    char line[256];
    el_format(line, sizeof line, "%" PRId64 " of %" PRId64 ", in epoch %" PRId64 ", %s ago",
              el_json_integer(status, "step"), el_json_integer(status, "total_steps"),
              el_json_integer(status, "epoch"),
              age_of(status, el_json_real(status, "step_time")).text);
    if (has(status, "loss"))
        el_append(line, sizeof line, "; loss %.4f", el_json_real(status, "loss"));
    el_ctl_print("%s", "");
    el_ctl_print("Step        %s", line);
    if (has(status, "samples_per_second"))
        el_ctl_print("Speed       %.0f samples/s, %s a step",
                     el_json_real(status, "samples_per_second"),
                     duration(el_json_real(status, "step_seconds")).text);
    if (el_json_real(status, "seconds_left") > 0)
        el_ctl_print("Time left   %s", duration(el_json_real(status, "seconds_left")).text);
    int64_t recoveries =
        el_json_integer(json_object_get(json_object_get(status, "counts"), "recovery"), "count");
    if (has(status, "goodput"))
        el_ctl_print("Goodput     %.1f%%, after %" PRId64 " recover%s",
                     100 * el_json_real(status, "goodput"), recoveries,
                     recoveries == 1 ? "y" : "ies");
}

static void show_saves(const json_t *status)
{
    json_t *scores = json_object_get(status, "evaluation");
    char line[1024] = "";
    const char *name;
    const json_t *value;
    json_object_foreach (scores, name, value) {
        if (json_is_real(value) && !el_same(name, "time"))
            el_append(line, sizeof line, "  %s %.4g", name, json_real_value(value));
    }
    if (*line)
        el_ctl_print("Evaluation  step %" PRId64 ":%s", el_json_integer(scores, "step"), line);
    const json_t *saved = json_object_get(status, "checkpoint");
    const json_t *failed = json_object_get(status, "failed_save");
    if (has(saved, "step") && *el_json_text(saved, "path"))
        el_ctl_print("Checkpoint  step %" PRId64 ", %s ago, in %s", el_json_integer(saved, "step"),
                     age_of(status, el_json_real(saved, "time")).text, el_json_text(saved, "path"));
    else if (has(saved, "step"))
        el_ctl_print("Checkpoint  step %" PRId64 ", which the job resumed from",
                     el_json_integer(saved, "step"));
    else if (has(status, "step_time"))
        el_ctl_print("Checkpoint  none seen yet");
    if (el_json_real(failed, "time") > el_json_real(saved, "time"))
        el_ctl_print("warning: step %" PRId64 " was not saved: %s", el_json_integer(failed, "step"),
                     el_json_text(failed, "reason"));
}

static void show_node(const json_t *node, int name_width, int role_width, int address_width)
{
    const json_t *ranks = json_object_get(node, "ranks");
    size_t count = json_array_size(ranks);
    char range[48] = "";
    char speeds[1024] = "";
    int64_t first = el_json_integer(json_array_get(ranks, 0), "rank");
    if (count > 0) el_format(range, sizeof range, "%" PRId64, first);
    if (count > 1)
        el_append(range, sizeof range, "-%" PRId64,
                  el_json_integer(json_array_get(ranks, count - 1), "rank"));
    for (size_t i = 0; i < count; i++) {
        const json_t *rank = json_array_get(ranks, i);
        if (has(rank, "samples_per_second"))
            el_append(speeds, sizeof speeds, " %.0f", el_json_real(rank, "samples_per_second"));
        else
            el_append(speeds, sizeof speeds, " -");
    }
    el_ctl_print("%-*s  %-*s  %-*s  %-7s%s", name_width, el_json_text(node, "name"), role_width,
                 el_json_text(node, "role"), address_width, el_json_text(node, "address"), range,
                 speeds);
}

static void show_nodes(const json_t *nodes)
{
    if (json_array_size(nodes) == 0) return;
    size_t name_width = strlen("NODE");
    size_t role_width = strlen("starting");
    size_t address_width = strlen("ADDRESS");
    size_t i;
    const json_t *node;
    json_array_foreach (nodes, i, node) {
        name_width = EL_MAX(name_width, strlen(el_json_text(node, "name")));
        role_width = EL_MAX(role_width, strlen(el_json_text(node, "role")));
        address_width = EL_MAX(address_width, strlen(el_json_text(node, "address")));
    }
    el_ctl_print("%s", "");
    el_ctl_print("%-*s  %-*s  %-*s  RANKS   SAMPLES/S", (int)name_width, "NODE", (int)role_width,
                 "ROLE", (int)address_width, "ADDRESS");
    json_array_foreach (nodes, i, node) {
        show_node(node, (int)name_width, (int)role_width, (int)address_width);
    }
}

static void show_quarantines(const json_t *status)
{
    size_t i;
    const json_t *node;
    json_array_foreach (json_object_get(status, "nodes"), i, node) {
        const json_t *quarantine = json_object_get(node, "quarantine");
        double left_s = el_json_real(quarantine, "until") - el_json_real(status, "time");
        if (json_is_object(quarantine))
            el_ctl_print("warning: node %s is quarantined for another %s: it %s",
                         el_json_text(node, "name"), duration(EL_MAX(left_s, 1)).text,
                         el_json_text(quarantine, "reason"));
    }
}

/* No node of a plain program holds a state. */
static void show_joiners(const json_t *nodes)
{
    bool any_holds = false;
    size_t i;
    const json_t *node;
    json_array_foreach (nodes, i, node) {
        any_holds |= el_json_flag(node, "holds_state");
    }
    json_array_foreach (nodes, i, node) {
        if (any_holds && el_same(el_json_text(node, "role"), "member") &&
            !el_json_flag(node, "holds_state"))
            el_ctl_print("node %s is still getting the state", el_json_text(node, "name"));
    }
}

static void show_changes(const json_t *status)
{
    const json_t *changes = json_object_get(status, "changes");
    size_t count = json_array_size(changes);
    if (count == 0) return;
    el_ctl_print("%s", "");
    el_ctl_print("%-8s  %-8s  %-5s  %-8s  %s", "AGO", "STEP", "NODES", "PAUSE", "CHANGE");
    for (size_t i = 1; i <= EL_MIN(count, CHANGES_SHOWN); i++) {
        const json_t *change = json_array_get(changes, count - i);
        size_t steps = (size_t)el_json_integer(change, "catch_up_steps");
        char catch_up[64] = "";
        if (steps > 0)
            el_format(catch_up, sizeof catch_up, "; caught up during %zu step%s", steps,
                      el_plural(steps));
        el_ctl_print("%-8s  %-8" PRId64 "  %-5" PRId64 "  %-8s  %s%s",
                     age_of(status, el_json_real(change, "time")).text,
                     el_json_integer(change, "step"), el_json_integer(change, "nodes"),
                     has(change, "pause_seconds")
                         ? duration(el_json_real(change, "pause_seconds")).text
                         : "-",
                     el_json_text(change, "reason"), catch_up);
    }
}

void el_ctl_show(const json_t *status)
{
    show_heading(status);
    show_steps(status);
    show_saves(status);
    show_nodes(json_object_get(status, "nodes"));
    show_joiners(json_object_get(status, "nodes"));
    show_quarantines(status);
    show_changes(status);
}
