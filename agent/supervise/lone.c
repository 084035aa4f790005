/* A launch for one node goes by a random job id, so that it runs whatever else shares its etcd. But
 * etcd must remember checkpoints and a stop under the id that later runs will have, so a script
 * that turns out to use libelastic moves to that. */
#include "agent/agent.h"
#include "common/base/log.h"
#include "common/base/text.h"

el_status el_lone_init(el_agent *agent, el_error *err)
{
    const el_agent_options *options = agent->options;
    if (!*options->script.usual_job_id) return EL_OK;
    return el_rendezvous_create(agent->etcd, options->script.usual_job_id, options->nodes,
                                el_agent_lease_s(options), &agent->script.next_job, err);
}

bool el_lone_is_connecting(const el_agent *agent)
{
    return agent->script.next_job && !el_rendezvous_view(agent->script.next_job);
}

void el_lone_move(el_agent *agent)
{
    if (!agent->script.next_job) return;
    el_agent_options *options = agent->options;
    el_copy(options->job_id, sizeof options->job_id, options->script.usual_job_id);
    el_log("going on as job %s, as later runs in %s will", options->job_id, options->work_dir.text);
    agent->script.former_job = agent->rendezvous;
    agent->rendezvous = agent->script.next_job;
    agent->script.next_job = NULL;
    agent->self.seen_generation = 0;
    agent->control.signposted = 0;
}

/* A hosted etcd stays for as long as it has a node's key. */
static el_status leave_former_job(el_agent *agent, el_error *err)
{
    el_rendezvous *job = agent->script.former_job;
    const el_view *view = el_rendezvous_view(job);
    if (view->node_count == 0) {
        el_rendezvous_destroy(job);
        agent->script.former_job = NULL;
    } else if (el_rendezvous_can_write(job, agent->now_ms)) {
        char key[sizeof EL_KEY_NODES + EL_NAME_BYTES];
        el_format(key, sizeof key, EL_KEY_NODES "%s", view->nodes[0].name);
        return el_rendezvous_set(job, key, NULL, false, err);
    }
    return EL_OK;
}

el_status el_lone_service(el_agent *agent, el_error *err)
{
    const el_script *script = &agent->script;
    if (script->next_job) return el_rendezvous_exchange(script->next_job, agent->now_ms, err);
    if (!script->former_job) return EL_OK;
    EL_TRY(el_rendezvous_exchange(script->former_job, agent->now_ms, err));
    return leave_former_job(agent, err);
}

void el_lone_deinit(el_agent *agent)
{
    el_rendezvous_destroy(agent->script.next_job);
    el_rendezvous_destroy(agent->script.former_job);
}
