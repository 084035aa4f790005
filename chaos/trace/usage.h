/* What a long-lived node uses, and whether that grows. */
#ifndef EL_CHAOS_TRACE_USAGE_H
#define EL_CHAOS_TRACE_USAGE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/base/error.h"

typedef enum { EL_USED_MEMORY_KIB, EL_USED_DESCRIPTORS, EL_USED_THREADS, EL_MEASURES } el_measure;
typedef enum { EL_OF_AGENT, EL_OF_WORKER, EL_PROCESSES } el_process_role;

/* Taken in a whole group, after a fault. */
typedef struct {
    size_t nodes;
    int64_t used[EL_PROCESSES][EL_MEASURES];
} el_usage_sample;

/* Medians over the first and the second half of the samples, of those at one number of nodes. */
typedef struct {
    size_t nodes; /* 0 if no number occurs in both halves */
    int64_t early, late;
    bool grew; /* by more than a save or a change of rank explains */
} el_trend;

const char *el_measure_name(el_measure measure);
const char *el_process_role_name(el_process_role role);

/* Reads /proc. Memory is what is resident and backed by no file. */
el_status el_usage_read(pid_t pid, int64_t out[EL_MEASURES], el_error *err);
/* For the number of nodes at which it grew, or else rose the most. Pure. */
el_trend el_usage_trend(const el_usage_sample *samples, size_t count, el_process_role role,
                        el_measure measure);

#endif
