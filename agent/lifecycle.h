/* An agent's life, as a pure state machine: events, facts and the time go in, and actions come out.
 * It decides when to stop, for which reason, and how long to wait for the workers and for etcd.
 *
 *   CONNECTING -> REGISTERING -> WORKING -> STOPPING -> PARTING -> DONE
 *
 * A reason to stop skips to STOPPING, or from CONNECTING to DONE, as there is then nothing to undo.
 * A second Ctrl-C skips to DONE. From STOPPING on there is exactly one reason. */
#ifndef EL_AGENT_LIFECYCLE_H
#define EL_AGENT_LIFECYCLE_H

#include "agent/stop_reason.h"

/* The least time for a farewell in etcd. Without one, the peers see our sockets close instead. */
enum { EL_PARTING_MS = 3000 };

typedef enum {
    EL_PHASE_CONNECTING,  /* until etcd has answered, and the work folder is ours */
    EL_PHASE_REGISTERING, /* until our name is ours */
    EL_PHASE_WORKING,
    EL_PHASE_STOPPING, /* until the workers have exited */
    EL_PHASE_PARTING,  /* until etcd knows */
    EL_PHASE_DONE,
} el_agent_phase;

/* Zero everything but the first three. */
typedef struct {
    double grace_s;
    bool grace_given; /* otherwise it grows with the time that saves take */
    double parting_s;

    el_agent_phase phase;
    el_stop_reason reason;
    uint64_t deadline_ms; /* of STOPPING or PARTING */
    double allowed_s;     /* the time that the workers were given */
    unsigned interrupts;  /* SIGINTs so far */
} el_lifecycle;

typedef struct {
    enum {
        EL_LIFECYCLE_TICK,       /* every 50 ms or so */
        EL_LIFECYCLE_ENTERED,    /* the node has a name to try, and listens for its peers */
        EL_LIFECYCLE_REGISTERED, /* etcd has its key */
        EL_LIFECYCLE_SIGNAL,
        EL_LIFECYCLE_REASON, /* some part has found a reason to stop */
        EL_LIFECYCLE_GONE,   /* the farewell is complete */
    } kind;
    int signal_number;
    const el_stop_reason *reason;
} el_lifecycle_event;

/* How things stand at an event. */
typedef struct {
    bool workers_running;
    bool workers_save;   /* as they leave, and we can tell */
    bool workers_run_on; /* with work of their own, once the job is finished */
    double longest_save_s;
    el_last_step last_step;
    bool others_saving; /* the job is stopped, and its state is still on other nodes alone */
    bool etcd_away;
    bool etcd_has_guests; /* this node serves it, and other nodes are still in it */
} el_lifecycle_facts;

typedef enum {
    EL_DO_ANNOUNCE_REASON, /* to the user */
    EL_DO_REMEMBER_STOP,   /* in the work folder, in case etcd forgets it */
    EL_DO_DISMISS_WORKERS,
    EL_DO_WARN_OVERDUE, /* the workers have used up `allowed_s` */
    EL_DO_KILL_WORKERS,
    EL_DO_REPORT_LEAVING, /* what became of the last step */
    EL_DO_ANNOUNCE_ABORT,
} el_lifecycle_action;

/* To be done in this order. */
typedef struct {
    el_lifecycle_action items[3];
    size_t count;
} el_lifecycle_actions;

el_lifecycle_actions el_lifecycle_step(el_lifecycle *lifecycle, const el_lifecycle_event *event,
                                       const el_lifecycle_facts *facts, uint64_t now_ms);

bool el_lifecycle_is_stopping(const el_lifecycle *lifecycle);
/* Whether the workers are about to be killed, with little more than the time for a save left. */
bool el_lifecycle_is_out_of_time(const el_lifecycle *lifecycle, double save_s, uint64_t now_ms);

/* The platform's time for a save, or what --grace's default allows for one. */
double el_grace_s(double option_s, bool is_given, double longest_save_s);
/* The end of that time, which is not spent on waiting for other ranks. */
uint64_t el_grace_reserve_ms(double grace_s, double save_s);

#endif
