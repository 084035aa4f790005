/* What a compute device must offer: memory, lanes, the layers' operations, the loss and
 * the optimizers.
 *
 * Back-end memory is addressed by ordinary pointers, which callers may offset but never follow.
 * Parameters and their gradients are plain: dense and row-major, in PyTorch's shapes. Activations
 * are dense too, a sample after another, but the order within a sample is the back end's own,
 * unless its height and width are 1.
 *
 * Every result is a function of its inputs and of the numerics string alone: it is the same, bit
 * for bit, on any lane, whatever that lane or any other has done before. */
#ifndef EL_BACKEND_BACKEND_H
#define EL_BACKEND_BACKEND_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/error.h"
#include "trainer/backend/loss.h"
#include "trainer/backend/update.h"
#include "trainer/backend/window.h"

/* One sample's activations. */
typedef struct {
    size_t channels, height, width;
} el_shape;

static inline size_t el_shape_count(el_shape shape)
{
    return shape.channels * shape.height * shape.width;
}

typedef enum {
    EL_OP_UNFLATTEN,    /* from plain [batch, channels, height, width] to the back end's order */
    EL_OP_FLATTEN,      /* and back */
    EL_OP_CONVOLUTION,  /* weight [out, in / groups, size, size], bias [out] */
    EL_OP_MAX_POOL,     /* of equal maxima, one takes the gradient */
    EL_OP_AVERAGE_POOL, /* the padding counts, as zeros */
    EL_OP_GLOBAL_POOL,  /* the average of each channel */
    EL_OP_RELU,
    EL_OP_DROPOUT,
    EL_OP_LINEAR,     /* weight [out, in], bias [out] */
    EL_OP_BATCH_NORM, /* weight, bias, mean and variance, each [channels] */
} el_op_kind;

#define EL_BATCH_NORM_EPSILON 1e-5

typedef enum {
    EL_FP32,
    EL_TF32, /* convolutions and linear layers may round their operands to 11 significant bits */
    /* They may round their operands, and even their results, to 8 significant bits, but sum in
     * fp32. Every tensor that passes through the table is still of floats. */
    EL_BF16,
} el_precision;

/* As the job file spells them. */
extern const char *const el_precision_names[EL_BF16 + 1];

/* The shapes must agree with each other; the layer graph sees to that. */
typedef struct {
    el_op_kind kind;
    size_t batch;
    el_shape input, output;
    el_window window; /* square; for convolution and pooling */
    size_t groups;    /* of a convolution */
    bool has_bias;    /* for convolution and linear layers */
    float chance;     /* of dropping a value */
    bool needs_input_gradient;
    bool needs_weight_gradient; /* and the bias's */
    /* Unless NULL: operations with the same owner get the same weights at the same version, and
     * none runs while that version changes. So they may share their copies of them. */
    const void *weights_owner;
} el_op_spec;

/* An operation's tensors, all in back-end memory; none may overlap. */
typedef struct {
    const float *input;
    float *output;
    const float *weight, *bias;
    /* Differs from the last call's whenever `weight` does, so an operation may keep a copy in a
     * layout of its own. Never 0. */
    uint64_t weights_version;
    /* In training, batch norm goes by the batch's own statistics and writes them here, the variance
     * unbiased; it needs two values a channel. Otherwise it reads these, and only its input can
     * have a gradient. Dropout drops only in training. */
    bool training;
    float *mean, *variance;
    uint64_t key; /* decides what is dropped */
} el_op_values;

/* The backward pass reads `output` and overwrites the others, as far as the operation has them. */
typedef struct {
    const float *output;
    float *input;         /* only with needs_input_gradient */
    float *weight, *bias; /* only with needs_weight_gradient */
} el_op_gradients;

/* Some of each sample's channels, within activations in back-end memory. */
typedef struct {
    size_t batch;
    el_shape whole;
    size_t first, count;
} el_channel_range;

/* All pointers are to back-end memory. */
typedef struct {
    size_t batch, classes;
    double smoothing;         /* the share of the target that is spread over all classes */
    const float *logits;      /* [batch, classes] */
    const int32_t *labels;    /* [batch], each in 0..classes-1 */
    float *scores;            /* [EL_SCORE_COUNT] */
    float *gradient;          /* [batch, classes], of the mean loss; NULL if not wanted */
    el_sample_score *samples; /* [batch], as scratch */
} el_loss;

typedef struct el_backend el_backend;
/* An ordered queue of work, for one thread at a time. Calls on it may return before their work is
 * done, but a call on any lane sees the results of all calls that returned before it began. */
typedef struct el_lane el_lane;
/* An operation for one spec. It runs on the lane that it was made for, and must go before it. */
typedef struct el_op el_op;

/* Only allocate and the two create calls set memory aside, though a vendor's library may use some
 * of its own within a call. Whatever releases accepts NULL. */
typedef struct {
    void (*destroy)(el_backend *backend);

    /* Zeroed, and aligned for any use. These two and lane_create are thread-safe. */
    el_status (*allocate)(el_backend *backend, size_t bytes, void **out, el_error *err);
    void (*release)(el_backend *backend, void *memory);

    /* Uploads of up to `batch_bytes` in all can arrive while the lane works on the ones before. */
    el_status (*lane_create)(el_backend *backend, size_t batch_bytes, el_lane **out, el_error *err);
    void (*lane_destroy)(el_lane *lane);
    /* Waits for the lane's work, and so brings its failures to light. */
    el_status (*wait)(el_lane *lane, el_error *err);
    /* Both have finished with `host` when they return. */
    el_status (*upload)(el_lane *lane, void *to, const void *host, size_t bytes, el_error *err);
    el_status (*download)(el_lane *lane, void *host, const void *from, size_t bytes, el_error *err);
    /* Within back-end memory. */
    el_status (*copy)(el_lane *lane, void *to, const void *from, size_t bytes, el_error *err);

    el_status (*op_create)(el_lane *lane, const el_op_spec *spec, el_op **out, el_error *err);
    void (*op_destroy)(el_op *op);
    /* The kernels that the operation chose, for people. Valid as long as the operation. */
    const char *(*op_kernels)(const el_op *op);
    /* A NaN in the input reaches every output that depends on it. */
    el_status (*forward)(el_op *op, const el_op_values *values, el_error *err);
    /* `values` must equal what the operation's last forward call left, though they may have moved.
     * Of the activations, it needs only those that el_backward_reads names. */
    el_status (*backward)(el_op *op, const el_op_values *values, const el_op_gradients *gradients,
                          el_error *err);

    /* Where the network's paths meet. Both have the layout of activations. */
    el_status (*add)(el_lane *lane, float *sum, const float *a, const float *b, size_t count,
                     el_error *err);
    /* `to` is the whole and `from` the range's channels on their own, or else the reverse. */
    el_status (*copy_channels)(el_lane *lane, float *to, const float *from,
                               const el_channel_range *range, bool into_whole, el_error *err);

    el_status (*loss)(el_lane *lane, const el_loss *loss, el_error *err);

    /* These four give the same bits on every back end; see update.h. */
    el_status (*sgd)(el_lane *lane, const el_sgd *sgd, const el_update *update, el_error *err);
    el_status (*adamw)(el_lane *lane, const el_adamw *adamw, const el_update *update,
                       el_error *err);
    el_status (*track)(el_lane *lane, float *running, const float *measured, size_t count,
                       el_error *err);
    /* `parts` has EL_SQUARE_PARTS. */
    el_status (*sum_squares)(el_lane *lane, double *parts, const float *values, size_t count,
                             el_error *err);
} el_backend_ops;

enum { EL_NUMERICS_BYTES = 256 };

typedef enum { EL_HOST_MEMORY, EL_CUDA_MEMORY } el_memory;

/* The first member of each implementation's own state. */
struct el_backend {
    const el_backend_ops *ops;
    el_memory memory; /* what `allocate` gives */
    int gpu;          /* with EL_CUDA_MEMORY: which, and the cudaStream_t that orders all work */
    void *stream;
    size_t busy_lanes; /* how many can compute side by side */
    bool warms_up;     /* an operation loads its kernels only when it first runs */
    /* What decides the bits besides our own code, such as "oneDNN 2.6.3, avx512_core". */
    char numerics[EL_NUMERICS_BYTES];
};

/* Accepts NULL. Everything made from the back end must have gone. */
void el_backend_destroy(el_backend *backend);
/* EL_INVALID if batch norm cannot train on so few values. */
el_status el_batch_norm_check(const el_op_spec *spec, el_error *err);
typedef struct {
    bool input, output;
} el_reads;

el_reads el_backward_reads(el_op_kind kind, bool needs_weight_gradient);
/* The windows of an average or a global pool, down and across. */
void el_pool_windows(const el_op_spec *spec, el_window *rows, el_window *columns);

/* The table's allocate, for `count` floats. */
el_status el_backend_allocate_floats(el_backend *backend, size_t count, float **out, el_error *err);

#endif
