/* Opens whatever a user can name as weights: a work folder, a checkpoint, a PyTorch or safetensors
 * file, a folder from save_pretrained or torch.distributed.checkpoint, hf:OWNER/NAME, or a URL. */
#ifndef EL_SOURCE_SOURCE_H
#define EL_SOURCE_SOURCE_H

#include "storage/weights/weights.h"

/* Zero is the default. */
typedef struct {
    /* Keys that lead through a file's containers, and then perhaps a layer, with '/' or '.'
     * between. The empty path is "/". */
    const char *key;
    bool prefer_online; /* where a file has an online network and its target under two keys */
    bool backbone;
    bool with_ties; /* add the names that save_pretrained left out of a model */
    bool has_step;  /* of a work folder, take this step and not the newest */
    uint64_t step;
} el_source_options;

/* Whether it is a work folder or a checkpoint, or else a folder that is nothing. */
bool el_source_is_ours(const char *source);
/* Errors name the source. EL_DAMAGED says that no options would help. */
el_status el_source_open(const char *source, const el_source_options *options, el_weights **out,
                         el_error *err);

#endif
