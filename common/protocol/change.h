/* What has happened to a node between two generations. A generation's reason tells it to people,
 * and this to programs. */
#ifndef EL_COMMON_PROTOCOL_CHANGE_H
#define EL_COMMON_PROTOCOL_CHANGE_H

#include <jansson.h>
#include <stdbool.h>

enum { EL_NAME_BYTES = 129, EL_CHANGES_NAMED = 4 };

typedef enum {
    EL_CHANGE_NONE,
    /* It keeps the seats that it had. */
    EL_CHANGE_JOINED,
    EL_CHANGE_NEW_WORKER,
    EL_CHANGE_LOST_CONNECTION,
    /* It has lost a worker. */
    EL_CHANGE_WORKER_KILLED, /* by a signal */
    EL_CHANGE_WORKER_HUNG,
    EL_CHANGE_WORKER_FAILED,
    /* It has lost all of its seats. */
    EL_CHANGE_RESTARTED,
    EL_CHANGE_DISPLACED, /* by a node that holds the state */
    EL_CHANGE_SILENT,
    EL_CHANGE_CUT_OFF,
    EL_CHANGE_LEASE_EXPIRED,
    EL_CHANGE_DIED,
    EL_CHANGE_LEFT,
    EL_CHANGE_GAVE_UP,
    EL_CHANGE_QUARANTINED,
} el_change_kind;

typedef struct {
    char node[EL_NAME_BYTES];
    el_change_kind kind;
} el_change;

/* Only the first few, as in the reason: losses, and then gains. Zero is none. */
typedef struct {
    el_change items[EL_CHANGES_NAMED];
    size_t count;
} el_changes;

bool el_change_is_loss(el_change_kind kind);
const char *el_change_name(el_change_kind kind);
/* The kind that a field names, or else EL_CHANGE_NONE. */
el_change_kind el_change_kind_in(const json_t *object, const char *key);

/* Does nothing once the list is full. */
void el_changes_add(el_changes *changes, const char *node, el_change_kind kind);
/* An array of {"node": ..., "kind": ...}; NULL if out of memory. */
json_t *el_changes_to_json(const el_changes *changes);
el_changes el_changes_from_json(const json_t *array);

#endif
