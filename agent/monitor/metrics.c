#include "agent/monitor/metrics.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/monitor/progress.h"
#include "common/base/json.h"
#include "common/base/text.h"

#define PREFIX "elastic_train_"

typedef struct {
    FILE *out; /* checked once, at the end */
    const json_t *status;
} writer;

/* Those that are one field of the status, or one field of such a field. */
static const struct {
    const char *name, *field, *inner, *help;
    bool of_members; /* a node without a seat would keep an old value */
} PLAIN[] = {
    {"ready", "self", "ready", "Whether this node has a seat and the state, or is a spare.", false},
    {"etcd_up", "self", "etcd_up", "Whether this node can use etcd.", false},
    {"generation", "generation", NULL, "The number of the present generation.", false},
    {"workers", "world", NULL, "Workers in the present generation.", false},
    {"min_nodes", "min_nodes", NULL, "Nodes that the job needs in order to train.", false},
    {"max_nodes", "max_nodes", NULL, "Nodes that the job may use.", false},
    {"step", "step", NULL, "The last step that this node committed.", false},
    {"planned_steps", "total_steps", NULL, "The job's last step.", false},
    {"epoch", "epoch", NULL, "The epoch of the last step, from 1.", false},
    {"loss", "loss", NULL, "The loss of the last step.", true},
    {"steps_total", "counts", "steps", "Steps that this node has committed.", false},
    {"samples_total", "counts", "samples", "Samples in those steps, over all nodes.", false},
    {"samples_per_second", "samples_per_second", NULL, "The whole job's recent speed.", true},
    {"remaining_seconds", "seconds_left", NULL, "The time left at that speed.", true},
    {"last_step_timestamp_seconds", "self", "progress_time",
     "When this node last committed a step, or else started.", false},
    {"goodput_ratio", "goodput", NULL,
     "The share of the time since this node's first step that was not lost.", true},
    {"lost_seconds_total", "lost_seconds", NULL, "Time lost to finished pauses and repeated steps.",
     false},
    {"checkpoint_step", "checkpoint", "step", "The step of the last checkpoint.", false},
    {"checkpoint_age_seconds", "self", "unsaved_seconds",
     "The time since the last checkpoint, or else since this node was seated.", true},
    {"checkpoint_failures_total", "counts", "failed_saves",
     "Saves that failed on any node while this one took part.", false},
    {"worker_failures_total", "counts", "failed_workers",
     "Workers of this node that ended unasked.", false},
    {"catch_up_steps_total", "counts", "catch_up_steps",
     "Steps committed while a joiner caught up; counted on its node and at rank 0.", false},
    {"corruptions_total", "counts", "corruptions", "Replicas that this node has found to differ.",
     false},
};

static EL_PRINTF(2) void print(const writer *w, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    (void)vfprintf(w->out, format, args);
    va_end(args);
}

static void print_label(const writer *w, const char *separator, const char *name, const char *value)
{
    print(w, "%s%s=\"", separator, name);
    for (; *value; value++)
        print(w, "%s%c", strchr("\\\"\n", *value) ? "\\" : "", *value == '\n' ? 'n' : *value);
    print(w, "\"");
}

static void print_heading(const writer *w, const char *name, const char *type, const char *help)
{
    print(w, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name, type);
}

/* `labels` are names and values in turn, up to a NULL. What is not known is left out. */
static void print_sample(const writer *w, const char *name, const char *const *labels,
                         const json_t *value)
{
    if (!json_is_number(value) && !json_is_boolean(value)) return;
    print(w, PREFIX "%s", name);
    print_label(w, "{", "job_id", el_json_text(w->status, "job"));
    print_label(w, ",", "node_id", el_json_text(json_object_get(w->status, "self"), "name"));
    for (; labels && *labels; labels += 2)
        print_label(w, ",", labels[0], labels[1]);
    print(w, "} %.15g\n", json_is_true(value) ? 1 : json_number_value(value));
}

static void print_count(const writer *w, const char *name, const char *const *labels, size_t count)
{
    json_t *value = json_integer((json_int_t)count);
    print_sample(w, name, labels, value);
    json_decref(value);
}

static void print_plain(const writer *w)
{
    for (size_t i = 0; i < EL_COUNT(PLAIN); i++) {
        const json_t *value = json_object_get(w->status, PLAIN[i].field);
        print_heading(w, PLAIN[i].name, el_ends_with(PLAIN[i].name, "_total") ? "counter" : "gauge",
                      PLAIN[i].help);
        if (PLAIN[i].of_members && !el_json_flag(json_object_get(w->status, "self"), "seated"))
            continue;
        print_sample(w, PLAIN[i].name, NULL,
                     PLAIN[i].inner ? json_object_get(value, PLAIN[i].inner) : value);
    }
}

static void print_roles(const writer *w)
{
    static const char *const roles[] = {"member",   "spare",   "ready",
                                        "starting", "cut off", "quarantined"};
    const json_t *nodes = json_object_get(w->status, "nodes");
    print_heading(w, "nodes", "gauge", "The job's nodes, by their role.");
    for (size_t r = 0; r < EL_COUNT(roles); r++) {
        size_t count = 0;
        for (size_t i = 0; i < json_array_size(nodes); i++)
            count += el_same(el_json_text(json_array_get(nodes, i), "role"), roles[r]);
        print_count(w, "nodes", (const char *[]){"role", roles[r], NULL}, count);
    }
}

/* Only this node's, or the series would grow with the square of the nodes. */
static void print_ranks(const writer *w)
{
    const char *name = el_json_text(json_object_get(w->status, "self"), "name");
    print_heading(w, "worker_samples_per_second", "gauge",
                  "A worker's best recent speed while it computes.");
    size_t i;
    const json_t *node;
    json_array_foreach (json_object_get(w->status, "nodes"), i, node) {
        const json_t *ranks = json_object_get(node, "ranks");
        for (size_t r = 0; el_same(el_json_text(node, "name"), name) && r < json_array_size(ranks);
             r++) {
            char local_rank[24];
            el_format(local_rank, sizeof local_rank, "%zu", r);
            print_sample(w, "worker_samples_per_second",
                         (const char *[]){"worker", local_rank, NULL},
                         json_object_get(json_array_get(ranks, r), "samples_per_second"));
        }
    }
}

static void print_quarantine(const writer *w)
{
    const char *name = el_json_text(json_object_get(w->status, "self"), "name");
    size_t count = 0;
    size_t i;
    const json_t *node;
    json_array_foreach (json_object_get(w->status, "nodes"), i, node) {
        count += el_same(el_json_text(node, "name"), name) &&
                 json_is_object(json_object_get(node, "quarantine"));
    }
    print_heading(w, "quarantined", "gauge", "Whether this node, or a worker of it, is kept out.");
    print_count(w, "quarantined", NULL, count);
}

static void print_pauses(const writer *w)
{
    const json_t *counts = json_object_get(w->status, "counts");
    print_heading(w, "recoveries_total", "counter",
                  "Times that training went on after a worker was lost or left.");
    print_sample(w, "recoveries_total", NULL,
                 json_object_get(json_object_get(counts, el_cause_names[EL_RECOVERY]), "count"));
    print_heading(w, "pause_seconds", "histogram",
                  "From the last step before a change of membership to the first after it.");
    for (size_t cause = 0; cause < EL_CAUSES; cause++) {
        const json_t *pauses = json_object_get(counts, el_cause_names[cause]);
        char bound[24];
        const char *labels[] = {"cause", el_cause_names[cause], "le", bound, NULL};
        for (size_t i = 0; i < EL_PAUSE_BUCKETS; i++) {
            el_format(bound, sizeof bound, "%g", el_pause_bounds_s[i]);
            print_sample(w, "pause_seconds_bucket", labels,
                         json_array_get(json_object_get(pauses, "within"), i));
        }
        labels[3] = "+Inf";
        print_sample(w, "pause_seconds_bucket", labels, json_object_get(pauses, "count"));
        labels[2] = NULL;
        print_sample(w, "pause_seconds_sum", labels, json_object_get(pauses, "seconds"));
        print_sample(w, "pause_seconds_count", labels, json_object_get(pauses, "count"));
    }
}

static void print_scores(const writer *w)
{
    print_heading(w, "evaluation", "gauge", "The scores of the last evaluation.");
    const char *name;
    const json_t *value;
    json_object_foreach (json_object_get(w->status, "evaluation"), name, value) {
        if (json_is_real(value) && !el_same(name, "time"))
            print_sample(w, "evaluation", (const char *[]){"score", name, NULL}, value);
    }
}

char *el_metrics_render(const json_t *status)
{
    char *text = NULL;
    size_t bytes;
    const writer w = {open_memstream(&text, &bytes), status};
    if (!w.out) return NULL;
    print_heading(&w, "build_info", "gauge", "The agent's version.");
    print_count(&w, "build_info", (const char *[]){"version", ELASTIC_VERSION, NULL}, 1);
    print_plain(&w);
    print_roles(&w);
    print_ranks(&w);
    print_quarantine(&w);
    print_pauses(&w);
    print_scores(&w);
    bool lost = ferror(w.out);
    if (fclose(w.out) == 0 && !lost) return text;
    free(text);
    return NULL;
}
