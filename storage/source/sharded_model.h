/* A model that is split over several files, with an index that says which tensor is in which, as
 * save_pretrained writes it. One file of any split model is never taken for the whole. */
#ifndef EL_STORAGE_SOURCE_SHARDED_MODEL_H
#define EL_STORAGE_SOURCE_SHARDED_MODEL_H

#include "storage/weights/weights.h"

/* Fills empty weights from the file of that name beside the index. Errors name it. */
typedef el_status el_shard_opener(el_weights *shard, const char *name, const void *context,
                                  el_error *err);

/* Fills weights that have only their path, and the index as their input. */
el_status el_sharded_model_read(el_weights *weights, el_shard_opener *open, const void *context,
                                el_error *err);
/* EL_INVALID if the file is one part of a model, by its name or by the files beside it. */
el_status el_sharded_model_refuse_part(const char *path, el_error *err);
/* A file in the folder that is named like such a part, if there is one. */
bool el_sharded_model_find_part(const char *folder, el_path *out);

#endif
