/* The work folder, as the agent's loop sees it. The files are left to errands, so a folder that
 * hangs holds up only a node that has yet to claim it. */
#ifndef EL_AGENT_WORK_FOLDER_H
#define EL_AGENT_WORK_FOLDER_H

#include "agent/folder/upkeep.h"
#include "agent/options.h"
#include "common/base/errand.h"
#include "rendezvous/rendezvous.h"

typedef struct {
    const el_agent_options *options;
    el_token run;    /* the id of the job's record; 0 until the folder is claimed */
    bool is_stopped; /* the job is, and the folder is to remember that */

    el_folder_claim claim;
    el_folder_upkeep upkeep;
    el_errand *claiming, *keeping; /* these two, while they are under way */
    uint64_t due_ms;               /* the next round of upkeep */
    uint64_t asked_ms;             /* when the folder was last asked */
    bool is_late;
} el_work_folder;

/* For a script, before etcd is used: falls back on a temporary folder if the usual one cannot be
 * written. */
el_status el_work_folder_choose(el_agent_options *options, el_error *err);

void el_work_folder_init(el_work_folder *folder, const el_agent_options *options);
/* Takes the folder for this job's checkpoints. That may need several calls, each with a view. */
el_status el_work_folder_claim(el_work_folder *folder, el_rendezvous *rendezvous, uint64_t now_ms,
                               el_error *err);
bool el_work_folder_is_claimed(const el_work_folder *folder);
/* For each turn once it is claimed, or the node works. `etcd_urls` are for the endpoint file. Fails
 * if another job has taken the folder. */
el_status el_work_folder_keep(el_work_folder *folder, const el_rendezvous *rendezvous,
                              const char *etcd_urls, uint64_t now_ms, el_error *err);
/* In case etcd forgets it. */
void el_work_folder_remember_stop(el_work_folder *folder);
/* `is_over`: whoever runs the command again has decided to, so --fresh will then start over. */
void el_work_folder_release(el_work_folder *folder, bool is_over);

#endif
