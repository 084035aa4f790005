/* Runs one of the files in scripts/ in place of a seed, and compares what happens with what the
 * file expects. README.md has the language. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "sim.h"

#define DIVIDER "\n----\n"

enum { TEXT_BYTES = 8192, RULE_LIMIT = 8 };

typedef struct {
    char node[16], point[32];
    uint64_t step;
    char *actions; /* NULL once it has fired */
    bool follows;  /* it waits until the rule before it has */
} rule;

static struct {
    char text[TEXT_BYTES];
    const char *expected;
    rule rules[RULE_LIMIT];
    size_t rule_count;
    char story[TEXT_BYTES];
} script;

static uint64_t number_of(const char *word)
{
    int64_t number;
    if (!word || !el_parse_integer(word, &number) || number < 0)
        sim_fail("the script lacks a number");
    return (uint64_t)number;
}

static sim_node *node_of(const char *word)
{
    if (!word || *word != 'n' || number_of(word + 1) >= sim.node_count)
        sim_fail("the script names no node of the job");
    return &sim.nodes[number_of(word + 1)];
}

/* when|then NODE POINT STEP: ACTION, ... */
static void read_rule(char *rest, bool follows)
{
    const char *node = strtok_r(NULL, " ", &rest);
    const char *point = strtok_r(NULL, " ", &rest);
    uint64_t step = number_of(strtok_r(NULL, ":", &rest));
    if (script.rule_count == RULE_LIMIT) sim_fail("the script has too many rules");
    rule *added = &script.rules[script.rule_count++];
    *added = (rule){.step = step, .actions = rest, .follows = follows && added > script.rules};
    el_copy(added->node, sizeof added->node, node_of(node) ? node : "");
    el_copy(added->point, sizeof added->point, point);
}

static void read_setting(const char *key, const char *value)
{
    if (el_same(key, "nodes"))
        sim.range.min = sim.range.max = (int64_t)(sim.node_count = number_of(value));
    else if (el_same(key, "min-nodes"))
        sim.range.min = (int64_t)number_of(value);
    else if (el_same(key, "max-nodes"))
        sim.range.max = (int64_t)number_of(value);
    else if (el_same(key, "steps"))
        sim.steps_per_epoch = number_of(value);
    else if (el_same(key, "save-every"))
        sim.save_every = number_of(value);
    else if (el_same(key, "keep"))
        sim.keep = number_of(value);
    else if (el_same(key, "replicas"))
        sim.replicas = number_of(value);
    else if (el_same(key, "quarantine"))
        sim.quarantine = (double)number_of(value);
    else if (el_same(key, "bucket-bytes"))
        el_format(sim.bucket_bytes, sizeof sim.bucket_bytes, "%" PRIu64, number_of(value));
    else if (el_same(key, "cross-check-every"))
        sim.cross_check_every = number_of(value);
    else if (el_same(key, "narrow"))
        sim.narrow = true;
    else if (el_same(key, "garbage"))
        sim.lying_collectives = true;
    else if (el_same(key, "catch-up"))
        sim.catches_up = sim.places = (sim.piece_us = number_of(value) * MS) > 0;
    else if (el_same(key, "bad-data"))
        sim.bad_data.steps = sim.skip_nonfinite = (sim.bad_data.step = number_of(value)) > 0;
    else if (el_same(key, "finish"))
        sim.finish_step = number_of(value);
    else if (el_same(key, "absent"))
        node_of(value)->absent = true;
    else if (el_same(key, "own-store"))
        node_of(value)->disk = &sim.disks[node_of(value) - sim.nodes];
    else
        sim_fail("the script has an unknown setting: %s", key);
}

void sim_script_read(const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file) sim_fail("cannot read %s", path);
    size_t bytes = fread(script.text, 1, sizeof script.text - 1, file);
    char *divider = strstr(script.text, DIVIDER);
    if (fclose(file) != 0 || bytes == sizeof script.text - 1 || !divider)
        sim_fail("%s is too long, or has no line of four dashes", path);
    *divider = '\0';
    script.expected = divider + strlen(DIVIDER);

    sim.workers_per_node = 1;
    sim.epochs = 1;
    sim.micro_count = 6;
    sim.cross_check_every = ELASTIC_CROSS_CHECK_EVERY;
    sim.step_us = 100 * MS;
    sim.latency_us = MS / 2;
    char *lines, *words;
    for (char *line = strtok_r(script.text, "\n", &lines); line;
         line = strtok_r(NULL, "\n", &lines)) {
        const char *key = strtok_r(line, " ", &words);
        if (!key || *key == '#') continue;
        if (el_same(key, "when") || el_same(key, "then"))
            read_rule(words, el_same(key, "then"));
        else
            read_setting(key, strtok_r(NULL, " ", &words));
    }
    if (sim.node_count == 0 || sim.node_count >= SIM_NODE_LIMIT || sim.steps_per_epoch == 0 ||
        sim.steps_per_epoch > SIM_STEP_LIMIT)
        sim_fail("the script needs nodes, and 1 to %d steps", SIM_STEP_LIMIT);
    for (size_t i = 0; i < sim.node_count; i++)
        if (!sim.nodes[i].disk) sim.nodes[i].disk = &sim.disks[sim.replicas > 0 ? i : 0];
}

static void cut_link(sim_node *a, sim_node *b)
{
    a->disturbed = b->disturbed = true;
    sim.cut_for_good[a->index][b->index] = sim.cut_for_good[b->index][a->index] = true;
}

static sim_process *worker_on(const sim_node *node)
{
    for (sim_process *p = sim.processes; p; p = p->next)
        if (p->node == node && !p->is_agent && !p->dead) return p;
    sim_fail("%s has no worker", node->name);
}

static void stay_busy(uint64_t duration_us)
{
    elastic_busy(sim.self->job, true);
    sim_sleep(duration_us);
    elastic_busy(sim.self->job, false);
}

/* Returns a process to kill, which must come last if the caller dies with it. */
static sim_process *act(char *action)
{
    char *words;
    const char *verb = strtok_r(action, " ", &words);
    const char *word = strtok_r(NULL, " ", &words);
    sim_disk *disk = sim.self->node->disk;
    if (!verb) sim_fail("the script has an empty action");
    if (el_same(verb, "kill")) return node_of(word)->agent;
    if (el_same(verb, "kill-worker")) return worker_on(node_of(word));
    if (el_same(verb, "start"))
        sim_node_start(node_of(word), 10 * MS);
    else if (el_same(verb, "pause"))
        sim_pause_node(node_of(word), number_of(strtok_r(NULL, " ", &words)) * MS);
    else if (el_same(verb, "hang"))
        worker_on(node_of(word))->will_hang = true;
    else if (el_same(verb, "drain"))
        sim_drain(node_of(word));
    else if (el_same(verb, "cut"))
        cut_link(node_of(word), node_of(strtok_r(NULL, " ", &words)));
    else if (el_same(verb, "crash"))
        worker_on(node_of(word))->will_crash = true;
    else if (el_same(verb, "spoil"))
        sim_spoil_device(FAULT_WRONG_DEVICE, node_of(word));
    else if (el_same(verb, "flip"))
        sim_flip(worker_on(node_of(word)), 0);
    else if (el_same(verb, "reset"))
        sim_network_reset_all(worker_on(node_of(word)));
    else if (el_same(verb, "empty-etcd"))
        sim_empty_etcd();
    else if (el_same(verb, "stop"))
        (void)sim_operator_stop();
    else if (el_same(verb, "hold"))
        sim_sleep(number_of(word) * MS);
    else if (el_same(verb, "busy"))
        stay_busy(number_of(word) * MS);
    else if (el_same(verb, "stall-store"))
        disk->until_us[DISK_STALLED] = sim.now_us + number_of(word) * MS;
    else if (el_same(verb, "fail-store"))
        disk->until_us[DISK_FAILING] = sim.now_us + number_of(word) * MS;
    else
        sim_fail("the script has an unknown action: %s", verb);
    return NULL;
}

static void fire(char *actions)
{
    sim_process *own = NULL;
    char *rest;
    for (char *action = strtok_r(actions, ",", &rest); action;
         action = strtok_r(NULL, ",", &rest)) {
        sim_process *victim = act(action);
        if (victim && victim->node == sim.self->node)
            own = victim;
        else if (victim)
            sim_process_end(victim, SIGKILL);
    }
    if (own) sim_process_end(own, SIGKILL);
}

void sim_script_pass(const char *point)
{
    const sim_process *self = sim.self;
    for (rule *r = script.rules; r < script.rules + script.rule_count; r++) {
        if (!r->actions || !el_same(r->point, point) || !el_same(r->node, self->node->name) ||
            !self->job || self->job->state.run.progress.step < r->step ||
            (r->follows && r[-1].actions))
            continue;
        char *actions = r->actions;
        r->actions = NULL;
        sim_tell("is at %s:%s", point, actions);
        fire(actions);
    }
}

void sim_tell(const char *format, ...)
{
    if (!sim.tracing && !sim.scripted) return;
    char line[512];
    va_list args;
    va_start(args, format);
    el_vformat(line, sizeof line, format, args);
    va_end(args);
    line[strcspn(line, "\n")] = '\0';
    TRACE("%s", line);
    el_append(script.story, sizeof script.story, "%s %s\n", sim.self->node->name, line);
}

void sim_script_judge(void)
{
    for (const rule *r = script.rules; r < script.rules + script.rule_count; r++)
        if (r->actions) sim_fail("%s never came to %s", r->node, r->point);
    if (!el_same(script.story, script.expected))
        sim_fail("the script expects something else than this:" DIVIDER "%s", script.story);
}
