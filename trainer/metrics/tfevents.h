/* TensorBoard's event files: TFRecord frames, each around one Event in protobuf's encoding. */
#ifndef EL_TRAINER_METRICS_TFEVENTS_H
#define EL_TRAINER_METRICS_TFEVENTS_H

#include <stddef.h>
#include <stdint.h>

enum { EL_TF_MAX_SCALARS = 4, EL_TF_MAX_TAG_BYTES = 20, EL_TF_MAX_RECORD_BYTES = 192 };

typedef struct {
    const char *tag;
    float value;
} el_tf_scalar;

/* Each returns the length of what it wrote, at most EL_TF_MAX_RECORD_BYTES. A file begins with the
 * heading: the format's version, and word to drop what any earlier file has shown. */
size_t el_tf_heading(uint8_t *out, double unix_seconds);
size_t el_tf_scalars(uint8_t *out, double unix_seconds, uint64_t step, const el_tf_scalar *scalars,
                     size_t count);

#endif
