/* How a node goes, and how a job ends, as the keys `departure` and `end` tell it. Programs go by
 * the kind and the step; the texts are for people. */
#ifndef EL_RENDEZVOUS_DEPARTURE_H
#define EL_RENDEZVOUS_DEPARTURE_H

#include "common/protocol/generation.h"

typedef enum {
    EL_DEPARTURE_LOST, /* a peer found it dead, and removed its key */
    EL_DEPARTURE_LEFT, /* on a signal, to the agent or to a worker */
    EL_DEPARTURE_DRAINED,
    EL_DEPARTURE_STOPPED,
    EL_DEPARTURE_STOPPED_AND_SAVED,
    EL_DEPARTURE_GAVE_UP,
    EL_DEPARTURE_JOB_ENDED,
} el_departure_kind;

typedef struct {
    el_departure_kind kind;
    int64_t step;                   /* that was saved, with EL_DEPARTURE_STOPPED_AND_SAVED */
    char text[EL_REASON_BYTES / 2]; /* completes "node NAME ..." */
} el_farewell;

typedef struct {
    char node[EL_NAME_BYTES];
    el_farewell farewell;
    int64_t revision;
} el_departure;

/* Zero is "not ended". */
typedef struct {
    el_token token;
    bool failed;
    int64_t step;
    char detail[EL_REASON_BYTES]; /* the digest of the weights, or the failure */
} el_ending;

el_farewell el_farewell_of(el_departure_kind kind, const char *format, ...) EL_PRINTF(2);
/* What it is to the generation that the node leaves. */
el_change_kind el_farewell_change(const el_farewell *farewell);

/* The encoders give NULL if out of memory. A field that cannot be decoded is zero. */
json_t *el_departure_to_json(const char *node, const el_farewell *farewell);
el_departure el_departure_from_json(const json_t *value, int64_t revision);
json_t *el_ending_to_json(const el_ending *ending);
el_ending el_ending_from_json(const json_t *value);

#endif
