/* Seeded runs in which membership machines share one view while nodes die, join and are wrongly
 * evicted, and writes get lost. Safety is checked at each proposal, and liveness once faults stop.
 */
#include <inttypes.h>

#include "scene.h"

enum { SEEDS = 100, FAULTY_TICKS = 400, CALM_TICKS = 500, QUIET_TICKS = 100, TICK_MS = 50 };

typedef struct {
    scene *scene;
    uint64_t seed, draws;
    el_range nodes;
    bool alive[ACTORS];
    bool faulty;
    size_t actions;
} run;

#define require(r, condition)                                                                      \
    do {                                                                                           \
        if (!(condition)) fail_msg("seed %" PRIu64 ": %s", (r)->seed, #condition);                 \
    } while (0)

static uint64_t draw(run *r, uint64_t limit)
{
    return el_random(r->seed, r->draws++) % limit;
}

static void start_agent(run *r, size_t who)
{
    actor *a = &r->scene->actors[who];
    actor_deinit(a);
    actor_init(a, (char[]){(char)('a' + who), '\0'}, r->nodes);
    r->alive[who] = true;
}

static void inject_fault(run *r)
{
    size_t who = draw(r, ACTORS);
    actor *a = &r->scene->actors[who];
    store *etcd = &r->scene->store;
    switch (draw(r, 12)) {
    case 0:
    case 1: r->alive[who] = false; break;
    case 2: a->farewell = &drained; break;
    case 3: actor_restart_worker(a); break;
    case 4: store_remove(etcd, a->self.name, NULL); break;
    case 5: store_remove(etcd, a->self.name, "seemed silent"); break;
    case 6: el_view_clear(&etcd->view); break;
    default: start_agent(r, who); break;
    }
}

static bool is_running(const run *r, const el_node *node)
{
    size_t who = (size_t)(node->name[0] - 'a');
    return r->alive[who] && r->scene->actors[who].self.instance == node->instance;
}

static void watch_peers(const run *r, actor *a)
{
    const el_node *watched[EL_WATCH_LIMIT];
    size_t count = el_membership_watch_list(&r->scene->store.view, &a->self, watched);
    for (size_t i = 0; i < count; i++)
        a->verdicts[i] = verdict_of(watched[i], is_running(r, watched[i]) ? NULL : "died");
}

static void check_proposal(const run *r, const el_generation *next)
{
    const el_view *view = &r->scene->store.view;
    bool has_holder = false, seats_holder = false;
    for (const el_node *node = view->nodes; node < view->nodes + view->node_count; node++) {
        require(r, next->number > node->seen_generation);
        has_holder |= node->holds_state;
        seats_holder |= node->holds_state && el_generation_rank(next, node->workers[0].worker) >= 0;
    }
    require(r, has_holder == seats_holder);
    require(r, next->number > view->generation.number && next->token > 0 && *next->reason);
    require(r, next->world <= (size_t)r->nodes.max);
    require(r, next->waiting == (next->world < (size_t)r->nodes.min));
}

static void adopt(actor *a, const el_generation *generation)
{
    a->self.seen_generation = EL_MAX(a->self.seen_generation, generation->number);
    if (!generation->waiting && el_generation_rank(generation, a->workers[0].worker) >= 0)
        a->self.holds_state = true;
    a->self.version++;
}

static void step_agent(run *r, size_t who)
{
    scene *s = r->scene;
    actor *a = &s->actors[who];
    watch_peers(r, a);
    el_facts facts = actor_facts(a, &s->store.view);
    el_action action = el_membership_step(&a->membership, &facts, s->now_ms);
    require(r, action.kind != EL_ACT_NAME_TAKEN && action.kind != EL_ACT_OTHER_SETTINGS);
    if (action.kind == EL_ACT_PROPOSE) check_proposal(r, &action.generation);
    if (action.kind == EL_ACT_ADOPT) adopt(a, &s->store.view.generation);
    if (action.kind == EL_ACT_GONE) r->alive[who] = false;
    r->actions += action.kind != EL_ACT_NONE;
    if (r->faulty && draw(r, 5) == 0) action.kind = EL_ACT_NONE; /* a write is lost */
    store_apply(&s->store, a, &action);
}

static void run_ticks(run *r, int count)
{
    for (int tick = 0; tick < count; tick++) {
        r->scene->now_ms += TICK_MS;
        if (r->faulty && draw(r, 8) == 0) inject_fault(r);
        uint64_t order = draw(r, UINT64_MAX);
        for (size_t i = 0; i < ACTORS; i++) {
            size_t who = el_random_permute(order, ACTORS, i);
            if (r->alive[who]) step_agent(r, who);
        }
    }
}

static void check_converged(const run *r)
{
    const el_view *view = &r->scene->store.view;
    size_t alive = 0, seated = 0;
    for (size_t who = 0; who < ACTORS; who++) {
        const actor *a = &r->scene->actors[who];
        if (!r->alive[who]) continue;
        require(r, a->membership.adopted == view->generation.token);
        alive++;
        seated += el_generation_rank(&view->generation, a->workers[0].worker) >= 0;
    }
    require(r, view->node_count == alive);
    require(r, seated == view->generation.world && !view->generation.waiting);
    require(r, seated == EL_MIN(alive, (size_t)r->nodes.max));
}

static void run_seed(scene *s, uint64_t seed)
{
    run r = {.scene = s, .seed = seed, .faulty = true};
    r.nodes.min = 1 + (int64_t)draw(&r, 3);
    r.nodes.max = r.nodes.min + (int64_t)draw(&r, 4);
    run_ticks(&r, FAULTY_TICKS);

    r.faulty = false;
    for (size_t who = 0; who < (size_t)r.nodes.min; who++)
        if (!r.alive[who] || s->actors[who].farewell) start_agent(&r, who);
    run_ticks(&r, CALM_TICKS);
    check_converged(&r);
    r.actions = 0;
    run_ticks(&r, QUIET_TICKS);
    require(&r, r.actions == 0);
}

static void once_faults_stop_the_live_nodes_agree_and_fall_quiet(void **unused)
{
    (void)unused;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        void *s = NULL;
        EL_ASSERT(make_scene(&s) == 0);
        run_seed(s, seed);
        remove_scene(&s);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(once_faults_stop_the_live_nodes_agree_and_fall_quiet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
