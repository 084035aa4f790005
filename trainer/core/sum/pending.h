/* Collects rows for a device, and gives them to it a table at a time. Start with the device alone
 * set, add rows, and flush before anything depends on them. */
#ifndef EL_CORE_SUM_PENDING_H
#define EL_CORE_SUM_PENDING_H

#include "trainer/core/sum/device.h"

enum { EL_PENDING_ROWS = 68 };

#define EL_DEFINE_PENDING(name, row_type, call)                                                    \
    typedef struct {                                                                               \
        const el_device *device;                                                                   \
        size_t count;                                                                              \
        row_type rows[EL_PENDING_ROWS];                                                            \
    } el_##name;                                                                                   \
                                                                                                   \
    static inline void el_##name##_flush(el_##name *pending)                                       \
    {                                                                                              \
        if (pending->count > 0)                                                                    \
            pending->device->call(pending->device, pending->rows, pending->count);                 \
        pending->count = 0;                                                                        \
    }                                                                                              \
                                                                                                   \
    static inline void el_##name##_add(el_##name *pending, row_type row)                           \
    {                                                                                              \
        if (pending->count == EL_PENDING_ROWS) el_##name##_flush(pending);                         \
        pending->rows[pending->count++] = row;                                                     \
    }

EL_DEFINE_PENDING(additions, el_addition, accumulate)
EL_DEFINE_PENDING(conversions, el_conversion, convert)
EL_DEFINE_PENDING(countings, el_counting, count_values)
EL_DEFINE_PENDING(hashings, el_hashing, checksum)

#endif
