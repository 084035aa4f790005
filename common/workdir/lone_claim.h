/* The claim of a program with no agent on its work folder, which it keeps up as an agent would. */
#ifndef EL_COMMON_WORKDIR_LONE_CLAIM_H
#define EL_COMMON_WORKDIR_LONE_CLAIM_H

#include "common/base/errand.h"
#include "common/workdir/workdir.h"

typedef struct {
    el_path work_dir;
    int lock;
} el_lone_lock;

/* Zero is none. */
typedef struct {
    bool is_held;
    el_lone_lock held; /* while there is an errand, that has the current one */
    el_errand *errand;
    uint64_t due_ms;
} el_lone_claim;

/* As el_workdir_claim. */
el_status el_lone_claim_take(el_lone_claim *claim, const char *work_dir,
                             const el_workdir_user *user, bool fresh, el_error *err);
/* Call it often. At most once a second it has a purged lock put back, and waits for no file. */
void el_lone_claim_keep(el_lone_claim *claim);
/* If the folder hangs, the lock stays until the process ends. */
void el_lone_claim_release(el_lone_claim *claim);

#endif
