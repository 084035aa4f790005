/* Plain programs, which are restarted for each generation: when they may start, who is to blame
 * when they fail, and when they have finished. Pure functions of the view.
 *
 * Workers start only once every member has said that its earlier ones are gone. So none loads a
 * checkpoint that another is still writing. A member that is dead or silent never says so, and thus
 * has lost its seat before anyone is blamed for a failure that it caused. */
#ifndef EL_AGENT_RELAUNCH_PROTOCOL_H
#define EL_AGENT_RELAUNCH_PROTOCOL_H

#include "rendezvous/view.h"

/* How a node's plain workers failed. Zero is "never". */
typedef struct {
    int64_t generation; /* its number */
    int64_t time_us;    /* Unix time */
    bool killed;        /* by a signal that no peer's going can have caused */
} el_failure;

/* What a node says in the notes of its key. Beside them, `finished` is the generation in which all
 * its workers exited with 0, and `stalled` that they print nothing. */
typedef struct {
    el_token command; /* a hash of its program and arguments */
    el_token cleared; /* the generation for which its earlier workers have gone */
    int store_port;   /* for that generation, if this node has rank 0 */
    el_failure failure;
} el_relaunch_notes;

el_relaunch_notes el_relaunch_read_notes(const el_node *node);
/* Raises the key's version too. */
void el_relaunch_write_notes(el_node *node, const el_relaunch_notes *notes);

/* These are about the members of the view's generation. */
typedef struct {
    bool cleared;           /* all of them */
    bool finished;          /* likewise */
    bool stalled;           /* all that have not finished */
    const el_node *first;   /* of rank 0; NULL if its key is gone */
    const el_node *awaited; /* one that has not cleared, if its key is there */
} el_relaunch_survey;

el_relaunch_survey el_relaunch_look(const el_view *view);

/* Whether `a` is likelier than `b` to have caused the other. */
bool el_failure_precedes(const el_failure *a, const el_failure *b);
/* Whether any node has reported a failure in the generation of this number. */
bool el_relaunch_has_failed(const el_view *view, int64_t generation);
/* Whether this node's failure was the first of its generation. Ask once all have cleared. */
bool el_relaunch_is_to_blame(const el_view *view, const el_node *self);

/* Whether a member of the generation has that command. */
bool el_relaunch_runs(const el_view *view, el_token command);

#endif
