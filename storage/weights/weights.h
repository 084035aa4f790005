/* A model's named tensors and what was saved beside them, whatever they were saved as. Values stay
 * in their file until they are read, one tensor at a time. source.h opens one. */
#ifndef EL_WEIGHTS_WEIGHTS_H
#define EL_WEIGHTS_WEIGHTS_H

#include "common/base/files.h"
#include "storage/checkpoint.h"
#include "storage/weights/placement.h"

enum { EL_WEIGHTS_LIMIT = 200000, EL_NAME_TEXT_BYTES = EL_TENSOR_NAME_LIMIT + 1 };

/* An optimizer's tensors are named optimizer/PARAMETER/SLOT. A parameter that is known only by its
 * number is named #NUMBER. */
#define EL_OPTIMIZER_PREFIX "optimizer/"
#define EL_NUMBERED_MARK '#'
#define EL_VERSION_NAME "version"
/* A download from the hub has a record beside it, under its own name with this ending. */
#define EL_DOWNLOAD_RECORD_ENDING ".origin"
/* In safetensors' metadata, as JSON text; and an attribute of a PyTorch state dict. */
#define EL_CLASS_NAMES "class_names"

/* An entry of a state dict that is no dense tensor of ours: a layer's extra state, or a sparse or
 * quantized tensor. The layout lists it as EL_DTYPE_OBJECT, so it is renamed and dropped as a
 * tensor is. The tensors within it, its pieces, are listed with the role of a blob. */
typedef struct {
    char kind[160];  /* for people, as in "it is sparse" */
    uint8_t *pickle; /* the instructions that make it; NULL if it cannot be read */
    size_t pickle_bytes;
    json_t *pieces; /* [offset, name] for each: where in `pickle` its storage's key is left out */
} el_object;

void el_object_destroy(el_object *object);

typedef struct el_weights el_weights;

typedef struct {
    char *stored_as; /* NULL if that is its name */
    el_placement place;
    el_weights *shard; /* whose input `place` is in; NULL for the weights' own */
    el_object *object; /* NULL for a tensor */
} el_origin;

#define EL_STORED_COUNT_LIMIT (INT64_C(1) << 47)

/* Numbers as they were stored; -1 if they were not. */
typedef struct {
    int64_t epoch;
    const char *epoch_key;
    int64_t step;
    int64_t scheduler_steps;
    bool is_lightning;
    int64_t loop_epochs; /* those that Lightning's loop had been through to their end */
} el_stored_progress;

/* Names for people, of which only the first few are shown. Zero is an empty one. */
typedef struct {
    size_t count;
    char text[768];
} el_shown_names;

void el_shown_names_add(el_shown_names *list, const char *name);

struct el_weights {
    el_path path;
    el_path cached;  /* the download that stands for `path`, or "" */
    char commit[48]; /* of the hub's repository, or "" */
    const char *format;
    el_layout layout;
    el_origin *origins; /* one for each of the layout's tensors */
    size_t origin_capacity;
    el_input *input;
    el_checkpoint checkpoint; /* zero unless it is one of ours */
    el_weights **shards;      /* the files that an index lists */
    size_t shard_count;
    bool is_adapter;                     /* PEFT's, which holds only what it adds to a model */
    bool is_from_save_pretrained;        /* by its file's name */
    char base_model[EL_NAME_TEXT_BYTES]; /* that model, or "" */
    bool may_lack_ties; /* its folder may have left out names that we cannot tell */

    char key[EL_NAME_TEXT_BYTES]; /* where in the file the tensors are; "" for its top */
    char other_keys[1024];        /* where else it has some, as a list for people */
    char wrappers[256];           /* the names that were removed, each followed by a dot */
    el_shown_names left_out;      /* to leave only the backbone */
    el_stored_progress progress;
    /* A state dict's _metadata, or NULL: each layer's version, as if it were the layer's tensor
     * EL_VERSION_NAME. Some of torchvision's models refuse a state dict without it. */
    json_t *versions;
    /* The optimizer's parameter groups, or NULL: each has its settings, and names in "params". */
    json_t *groups;
    /* Its numbered parameters got those names only if each of several groups has the model's order.
     */
    bool order_is_assumed;
    json_t *class_names; /* an array of strings, or NULL */
};

/* NULL if out of memory. */
el_weights *el_weights_create(void);
void el_weights_destroy(el_weights *weights);

/* Needs the input. EL_DAMAGED for a tensor that is absurd, or lies outside its storage. */
el_status el_weights_add(el_weights *weights, const el_tensor_info *tensor, const char *stored_as,
                         const el_placement *place, el_error *err);
/* Takes `object`, also on failure. */
el_status el_weights_add_object(el_weights *weights, const char *name, const char *stored_as,
                                el_object *object, el_error *err);
/* An object that cannot be read, for a reason such as "it is on the meta device". */
el_status el_weights_add_unreadable(el_weights *weights, const char *name, const char *stored_as,
                                    const char *reason, el_error *err);
/* Moves an entry of one of weights->shards here, under the name that it is stored as. */
el_status el_weights_take(el_weights *weights, el_weights *shard, size_t index, el_error *err);
/* Lists a tensor once more, under another name. */
el_status el_weights_tie(el_weights *weights, size_t index, const char *name, el_error *err);
/* EL_INVALID, with their names, if the model has objects that cannot be read. With `holder`, the
 * name of a format that has only tensors, also if it has any objects. */
el_status el_weights_check_whole(const el_weights *weights, const char *holder, el_error *err);
/* The layout's index of one of an object's pieces. */
size_t el_weights_piece(const el_weights *weights, const el_object *object, size_t number);
size_t el_weights_count(const el_weights *weights, el_role role);
const char *el_weights_stored_name(const el_weights *weights, size_t index);

typedef struct {
    char text[3072];
} el_origin_note;

/* To follow the path in a message: " (key model; ...)", or "". */
el_origin_note el_weights_describe_origin(const el_weights *weights);

/* Writes the tensor's bytes, dense and row-major; an object has none. Errors name the file. */
el_status el_weights_read(el_weights *weights, size_t index, uint8_t *out, el_error *err);
/* For an error that is EL_DAMAGED: removes the download, if it is one, and adds that to the error.
 */
void el_weights_evict(const el_weights *weights, el_error *err);
/* Room for the largest tensor of any role up to `last_role`, or piece. Free it. */
el_status el_weights_buffer(const el_weights *weights, el_role last_role, uint8_t **out,
                            el_error *err);

/* Changes a model tensor's name in place, which has room for EL_NAME_TEXT_BYTES. Returns false to
 * drop the tensor. */
typedef bool el_renamer(char *name, const void *context);
/* The optimizer and the versions follow suit. After a failure, the weights can only be destroyed.
 */
el_status el_weights_rename(el_weights *weights, el_renamer *rename, const void *context,
                            el_error *err);

/* The two parts of an optimizer tensor's name; false if it has another form. */
bool el_optimizer_split(const char *name, char parameter[EL_NAME_TEXT_BYTES], const char **slot);

#endif
