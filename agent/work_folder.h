/* This node's claim on its work folder, and --fresh.
 *
 * A lock shows that a folder is in use, but not through which etcd, and on some file systems it
 * does not reach other machines. So the folder also notes the id of the job's record in etcd. */
#ifndef EL_AGENT_WORK_FOLDER_H
#define EL_AGENT_WORK_FOLDER_H

#include "agent/options.h"
#include "rendezvous/rendezvous.h"

typedef struct {
    const el_agent_options *options;
    int lock;
    el_token run; /* the record's id as the folder notes it; 0 until it is claimed */
    enum { EL_FRESH_NO, EL_FRESH_ASKED, EL_FRESH_GRANTED } fresh;
    el_token ended_run;                         /* the record that --fresh is to replace */
    uint64_t expired_ms, followed_ms, check_ms; /* when these are due */
} el_work_folder;

/* For a script, before etcd is used: falls back on a temporary folder if the usual one cannot be
 * written. */
el_status el_work_folder_choose(el_agent_options *options, el_error *err);

void el_work_folder_init(el_work_folder *folder, const el_agent_options *options);
/* Takes the folder for this job's checkpoints. That may need several calls, each with a view. */
el_status el_work_folder_claim(el_work_folder *folder, el_rendezvous *rendezvous, uint64_t now_ms,
                               el_error *err);
bool el_work_folder_is_claimed(const el_work_folder *folder);
/* Fails if a claimed folder has been deleted. */
el_status el_work_folder_check(el_work_folder *folder, uint64_t now_ms, el_error *err);
/* Keeps a claimed folder's note in step with the record. */
void el_work_folder_follow(el_work_folder *folder, const el_view *view);
/* `is_over`: whoever runs the command again has decided to, so --fresh will then start over. */
void el_work_folder_release(el_work_folder *folder, bool is_over);

#endif
