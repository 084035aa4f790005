/* One round of looking after an agent's files in WORK_DIR/.locks: it writes what has changed, and
 * puts back what a purge has taken. It uses files, so it is run as an errand. While all is well it
 * only reads. */
#ifndef EL_AGENT_FOLDER_UPKEEP_H
#define EL_AGENT_FOLDER_UPKEEP_H

#include "agent/etcd/endpoint_file.h"
#include "agent/folder/claim.h"
#include "common/protocol/secret.h"

typedef struct {
    /* What is wanted. */
    el_claimant who; /* with a `run` of 0, the folder is not claimed */
    bool uses_secret;
    bool etcd_away;
    el_endpoint_file endpoint; /* with no job id, there is none */
    bool is_stopped;
    bool is_last; /* this round gives up the claim */
    bool is_over; /* and whoever runs the command again has decided to */

    /* Kept from one round to the next. */
    int lock;
    el_token noted_run;
    uint64_t written_endpoint; /* a hash */
    bool marked_stop, warned;
    unsigned strange_rounds; /* in a row, in which the folder has named another run */
    el_secret_copy secret;

    el_error taken; /* unless its status is EL_OK, another job has the folder now */
} el_folder_upkeep;

/* Takes an el_folder_upkeep. */
void el_folder_upkeep_round(void *upkeep);

#endif
