/* One attempt at claiming the work folder, with --fresh. It uses files, so it is run as an errand.
 *
 * A lock shows that a folder is in use, but not through which etcd, and on some file systems it
 * does not reach other machines. So the folder also notes the id of the job's record in etcd. */
#ifndef EL_AGENT_FOLDER_CLAIM_H
#define EL_AGENT_FOLDER_CLAIM_H

#include "common/workdir/workdir.h"
#include "rendezvous/orders.h"

/* This agent, in words that outlast it. */
typedef struct {
    el_path work_dir;
    char job_id[EL_NAME_BYTES], etcd_name[EL_ETCD_NAME_BYTES];
    el_token run;
    bool was_given_fresh;
    uint64_t command_hash;
} el_claimant;

/* Borrows from the claimant. */
el_workdir_user el_claimant_as_user(const el_claimant *who);

typedef struct {
    /* How things stand as the attempt begins. */
    el_claimant who;
    el_run_record record;
    bool has_company; /* etcd lists other nodes */
    bool is_finished; /* by etcd, the job has ended well since its last save */
    bool etcd_away;
    uint64_t lease_ms, now_ms;

    /* Kept from one attempt to the next. */
    enum { EL_FRESH_NO, EL_FRESH_ASKED, EL_FRESH_GRANTED } fresh;
    el_token ended_run;               /* the record that --fresh is to replace first */
    uint64_t expired_ms, followed_ms; /* when these are due */

    bool claimed;
    int lock; /* the caller's, once it is claimed */
    el_status status;
    el_error error;
} el_folder_claim;

/* Takes an el_folder_claim. */
void el_folder_claim_attempt(void *claim);

#endif
