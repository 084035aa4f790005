/* The work folder: its default name, and the locks that keep two separate runs out of it.
 *
 * Every process of a run holds a shared flock on WORK_DIR/.locks/live, so the folder is free again
 * the moment the last one dies, however it dies. A lock cannot be seen from everywhere, though:
 * it may have been deleted, and some mounts keep locks to each machine. Where that may be so, a
 * newcomer knocks, by making a file, and any live agent answers. */
#ifndef EL_COMMON_WORKDIR_WORKDIR_H
#define EL_COMMON_WORKDIR_WORKDIR_H

#include "common/base/files.h"
#include "common/protocol/generation.h"

#define EL_LOCKS_FOLDER ".locks"

/* The first lines of a run's files in metrics/ and logs/, which tell them from a user's own. */
#define EL_CSV_HEADING                                                                             \
    "time,step,epoch,batch,world,batch_time_s,loss,top1,top5,lr,samples_per_s,"                    \
    "gpu_utilization,memory_allocated,memory_reserved\n"
#define EL_LOG_HEADING "# Elastic Train; times are UTC\n"
/* How the name of its file in tensorboard/ begins. */
#define EL_CURVE_NAME "events.out.tfevents.elastic-train"

/* "runs/" and the name of the job file or script, less ".json" or ".py". */
el_status el_workdir_default(el_path *out, const char *job_path, el_error *err);

/* Who wants a work folder. Two users may share it if they have the same job id and `run`. A lone
 * trainer has neither, and shares with nobody. */
typedef struct {
    const char *job_id;
    const char *etcd_name; /* for messages */
    el_token run;          /* the id of the job's record, which no other etcd has */
    /* How this user gives the two, for errors that advise them. */
    const char *work_dir_option, *fresh_option;
} el_workdir_user;

enum { EL_ETCD_NAME_BYTES = 512 };

/* Who uses it, or used it last. */
typedef struct {
    bool is_live; /* as far as this machine's locks show */
    char job_id[EL_NAME_BYTES], etcd_name[EL_ETCD_NAME_BYTES];
    el_token run;
    int64_t lock; /* which one its agents hold, as they see it; 0 if there are none to answer */
} el_workdir_owner;

/* Claims the folder until *out_fd is closed. With `fresh`, and unless the folder is in use, its
 * earlier run is first moved aside. Gives EL_PEER_LOST if only `run` differs from the owner's. */
el_status el_workdir_claim(const char *work_dir, const el_workdir_user *user, bool fresh,
                           int *out_fd, el_error *err);
el_status el_workdir_read_owner(const char *work_dir, el_workdir_owner *out, el_error *err);
/* For one who holds a claim. */
el_status el_workdir_write_owner(const char *work_dir, const el_workdir_user *user, el_error *err);
/* The same, to call every second. Answers a knock, and puts back the lock, which
 * replaces *fd, and the owner's name. *out is whoever the folder names now. */
el_status el_workdir_keep_claim(const char *work_dir, const el_workdir_user *user, int *fd,
                                el_workdir_owner *out, el_error *err);
/* Makes the files in .locks look new, once an hour, so that a purge of old files spares them. */
void el_workdir_touch_locks(const char *work_dir);

/* To WORK_DIR/earlier/TIME. Files that no run wrote stay. */
el_status el_workdir_move_run_aside(const char *work_dir, el_error *err);

/* A copy of `elastic-ctl stop`, for when etcd has lost it. */
el_status el_workdir_mark_stopped(const char *work_dir, const char *job_id, el_error *err);
el_status el_workdir_unmark_stopped(const char *work_dir, const char *job_id, el_error *err);
bool el_workdir_is_stopped(const char *work_dir, const char *job_id);

/* Goes by names alone. False if the folder cannot be listed. */
bool el_workdir_has_checkpoint(const char *work_dir);

/* Refuses a starting point that --fresh would move aside. */
el_status el_workdir_check_outside(const char *work_dir, const char *source, el_error *err);

/* The path of WORK_DIR/.locks/NAME, whose folder is made if need be. A work folder that is made
 * here is closed to other users. */
el_status el_workdir_lock_path(el_path *out, const char *work_dir, const char *name, el_error *err);
/* Opens that file and applies flock's `operation`, waiting for a bounded time unless it has
 * LOCK_NB. With LOCK_NB, *out_fd is -1 if someone else holds the lock. */
el_status el_workdir_lock(const char *work_dir, const char *name, int operation, int *out_fd,
                          el_error *err);
/* Whether the file at `path` is now none, or another than the one that `fd` has open. */
bool el_workdir_lock_is_gone(const char *path, int fd);

#endif
