/* Places in the code at which elastic-chaos and the tests can make a process misbehave.
 *
 * They do nothing unless ELASTIC_FAULT_DIR is set. Then an order arms one: a file in that folder
 * that holds "POINT ACTION". A process obeys the first that names the point, of the orders named by
 * its own id, by its parent's, and EL_ORDER_FOR_ALL. It removes the file as the fault occurs,
 * except for `slow`, `fail`, `block` and `pass`, which last as long as their file. Unless the
 * action is `slow` or `pass`, it first adds a line with its id to EL_STRUCK_FILE.
 *
 * The file EL_GATE_FILE in that folder holds the number of the last step that may be computed. It
 * keeps a job from ending before its faults have landed. */
#ifndef EL_COMMON_BASE_FAULT_POINT_H
#define EL_COMMON_BASE_FAULT_POINT_H

#include <stdbool.h>
#include <stdint.h>

#define EL_FAULT_DIR_VARIABLE "ELASTIC_FAULT_DIR"
#define EL_GATE_FILE "last-step"
#define EL_ORDER_FOR_ALL "all"
#define EL_STRUCK_FILE "struck"
#define EL_POISON_FILE "poison"

#define EL_FAULT_POINTS(X)                                                                         \
    X(STEP_BEGUN, "step-begun")       /* before the first micro-batch; takes `flip` and `stray` */ \
    X(STEP_COMPUTED, "step-computed") /* after the last; takes `slow` too */                       \
    X(BUCKET_SUMMED, "bucket-summed") /* not the last; perhaps while the rank computes */          \
    X(STEP_SUMMED, "step-summed")     /* between the sum and the vote */                           \
    X(VOTE_HALF_TOLD, "vote-half-told") /* one child has a vote's result, and the other not */     \
    X(SUMS_RESENT, "sums-resent")       /* in 64 bits, and not yet voted on again */               \
    X(STEP_VOTED, "step-voted")         /* between the vote and the update */                      \
    X(RECOVERY_CONNECTED, "recovery-connected")                                                    \
    X(RECOVERY_COMPARED, "recovery-compared") /* the ranks know who holds what */                  \
    X(RECOVERY_COPYING, "recovery-copying")   /* a piece of a state has moved; takes `flip` */     \
    X(WORKER_READY, "worker-ready")           /* it is about to ask for a seat */                  \
    X(CATCHING_UP, "catching-up")             /* a step begins in which some rank is a learner */  \
    X(REPLAYING, "replaying")       /* a learner is about to apply a step that it has missed */    \
    X(SAVE_WRITING, "save-writing") /* in the middle of a shard; takes `slow` too */               \
    X(SAVE_WRITTEN, "save-written") /* between a shard and the manifest */                         \
    X(SAVE_PUBLISHING, "save-publishing") /* between the manifest and the final name */            \
    X(SAVE_PRUNING, "save-pruning")       /* in the middle of removing an old checkpoint */        \
    X(SHARE_TAKEN, "share-taken")         /* a rank has taken its last micro-batch of a step */    \
    X(POISON_TAKEN, "poison-taken")       /* or the one that `poison` has marked */                \
    X(CHECK_FIRST, "check-first")       /* a step begins in which this process is first checked */ \
    X(CHECK_PERIODIC, "check-periodic") /* or one in which all ranks are */                        \
    X(STORE_CALLED, "store-called")     /* before each call to a folder of checkpoints */          \
    X(STORE_LISTING, "store-listing")   /* before the checkpoints are listed */                    \
    X(COPY_ALLOCATING, "copy-allocating") /* a save needs memory for its copy; takes `fail` too */ \
    X(HEADER_ALLOCATING, "header-allocating") /* a state is about to be sent; takes `fail` too */  \
    X(OUTPUT_WRITING, "output-writing")       /* before each write of events, logs or messages */  \
    X(DATA_LISTING, "data-listing") /* an image folder's classes are known, no files yet */

#define EL_POINT_ENUMERATOR(name, text) EL_POINT_##name,
typedef enum { EL_FAULT_POINTS(EL_POINT_ENUMERATOR) EL_POINT_COUNT } el_point;

const char *el_point_name(el_point point);

typedef enum {
    EL_NO_FAULT,
    EL_FAIL_CALL,  /* `fail`: there is no such memory */
    EL_FLIP_BIT,   /* `flip`: change one bit of the weights */
    EL_GIVE_NAN,   /* `nan`: from now on, each gradient of this process has a NaN */
    EL_GIVE_WRONG, /* `wrong`: or one wrong bit */
    EL_POISON,     /* `poison`: call el_fault_poison */
    EL_STRAY,      /* `stray`: enter a collective that no other rank does */
    EL_SLOW_DOWN   /* `slow`: a step takes three times as long, and a shard far longer */
} el_fault_action;

/* Carries out `kill` (SIGKILL), `exit` (with code 1), `hang` (this thread sleeps for ever) and
 * `block` (it sleeps until the order is gone) itself. `pass` does nothing, which shields a process
 * from an order for all. */
el_fault_action el_fault_point(el_point point);
/* Marks that micro-batch for all processes, and kills this one. */
void el_fault_poison(uint64_t step, uint64_t micro);
bool el_fault_is_poisoned(uint64_t step, uint64_t micro);
/* Blocks until the gate lets this step, counted from 1, be computed. To the agent that looks like
 * a hang, so whoever closes the gate must open it within the hang timeout. */
void el_fault_gate(uint64_t step);

#endif
