/* What a compute device must offer: memory, lanes, the layers' operations, the loss and
 * the optimizers.
 *
 * Back-end memory is addressed by ordinary pointers, which callers may offset but never follow.
 * Parameters and their gradients are plain: dense and row-major, in PyTorch's shapes. Activations
 * and their gradients are dense too, as [batch, height, width, channels]. Their pointers' type is
 * nominal: each value takes the back end's `activation_bytes`.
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
    EL_OP_UNFLATTEN,    /* from plain floats, [batch, channels, height, width], to activations */
    EL_OP_FLATTEN,      /* to activations of one pixel, in that plain order */
    EL_OP_CONVOLUTION,  /* weight [out, in / groups, size, size], bias [out] */
    EL_OP_MAX_POOL,     /* of equal maxima, the first takes the gradient */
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
    /* Activations, and those layers' weights and their gradients, may be rounded to 8 significant
     * bits. Sums are still taken in fp32. */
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
    /* A batch norm may go on to add another tensor, and then to apply a ReLU. It adds only if it
     * rectifies. */
    bool adds, rectifies;
    bool needs_input_gradient;
    bool needs_weight_gradient; /* and the bias's */
    /* Unless NULL: operations with the same owner get the same weights at the same version, and
     * none runs while that version changes. So they may share their copies of them. */
    const void *weights_owner;
} el_op_spec;

/* An operation's tensors, all in back-end memory; none may overlap. */
typedef struct {
    const float *input;
    const float *addend; /* only if it `adds` */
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
    const uint64_t *key; /* decides what is dropped */
} el_op_values;

/* The backward pass reads the output's and overwrites the others, as far as the operation has them.
 */
typedef struct {
    const float *output;
    float *input;         /* only with needs_input_gradient */
    float *weight, *bias; /* only with needs_weight_gradient */
    /* Only if it `adds`. The first, unless NULL, is a second part of the output's gradient. */
    const float *more_output;
    float *addend;
} el_op_gradients;

enum { EL_IMAGE_CHANNELS_LIMIT = 4 };

/* What takes each channel's byte to (byte / 255 - mean) / std. */
typedef struct {
    float mean[EL_IMAGE_CHANNELS_LIMIT], std[EL_IMAGE_CHANNELS_LIMIT];
} el_pixel_scale;

/* In host memory, as [batch, channels, height, width]. */
typedef struct {
    const void *values;
    size_t batch;
    el_shape shape;
    const el_pixel_scale *scale; /* for bytes; NULL for floats */
} el_images;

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

    /* Zeroed, and aligned for any use. These four and lane_create are thread-safe. */
    el_status (*allocate)(el_backend *backend, size_t bytes, void **out, el_error *err);
    void (*release)(el_backend *backend, void *memory);
    /* Host memory from which `feed` is fastest. */
    el_status (*allocate_host)(el_backend *backend, size_t bytes, void **out, el_error *err);
    void (*release_host)(el_backend *backend, void *memory);

    /* Images of up to `batch_bytes` can arrive while the lane works on the ones before. */
    el_status (*lane_create)(el_backend *backend, size_t batch_bytes, el_lane **out, el_error *err);
    void (*lane_destroy)(el_lane *lane);
    /* Waits for the lane's work, and so brings its failures to light. */
    el_status (*wait)(el_lane *lane, el_error *err);
    /* These three have finished with the host's memory when they return. `feed` writes floats. */
    el_status (*feed)(el_lane *lane, float *to, const el_images *images, el_error *err);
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

    /* From activations to floats, or else back. */
    el_status (*convert)(el_lane *lane, float *to, const float *from, size_t count, bool to_floats,
                         el_error *err);
    el_status (*loss)(el_lane *lane, const el_loss *loss, el_error *err);

    /* These two give the same bits on every back end; see update.h. No two updates may overlap. */
    el_status (*update)(el_lane *lane, const el_update *updates, size_t count, el_error *err);
    /* `parts` has EL_SQUARE_PARTS. */
    el_status (*sum_squares)(el_lane *lane, double *parts, const float *values, size_t count,
                             el_error *err);
} el_backend_ops;

/* For a back end that takes longer to queue a short call than to run it. */
typedef struct el_recording el_recording;
typedef struct {
    /* Notes what `work` asks of the lane, and runs none of it. It may ask only for operations that
     * have run before, junctions, conversions and the loss. A recording lasts until an operation is
     * created on that lane, and must go before any that it uses. */
    el_status (*record)(el_lane *lane, el_status (*work)(void *user, el_error *err), void *user,
                        el_recording **out, el_error *err);
    el_status (*replay)(el_recording *recording, el_error *err);
    void (*destroy)(el_recording *recording); /* accepts NULL */
} el_recorder;

/* What a model's plan depends on. */
typedef struct {
    size_t activation_bytes;
    size_t segment_floats; /* of gradients, that are best computed before they are handed over */
} el_backend_traits;

enum { EL_NUMERICS_BYTES = 256 };

typedef enum { EL_HOST_MEMORY, EL_CUDA_MEMORY } el_memory;

/* The first member of each implementation's own state. */
struct el_backend {
    const el_backend_ops *ops;
    const el_recorder *recorder; /* or NULL */
    el_backend_traits traits;
    el_memory memory; /* what `allocate` gives */
    int gpu;          /* with EL_CUDA_MEMORY: which, and the cudaStream_t that orders all work */
    void *stream;
    size_t busy_lanes; /* how many can compute side by side */
    /* What decides the bits besides our own code, such as "oneDNN 2.6.3, avx512_core". */
    char numerics[EL_NUMERICS_BYTES];
};

el_backend_traits el_traits_of(el_memory memory, el_precision precision);
/* Accepts NULL. Everything made from the back end must have gone. */
void el_backend_destroy(el_backend *backend);
/* EL_INVALID if batch norm cannot train on so few values. */
el_status el_batch_norm_check(const el_op_spec *spec, el_error *err);
typedef struct {
    bool input, output;
} el_reads;

el_reads el_backward_reads(const el_op_spec *spec);
/* The windows of an average or a global pool, down and across. */
void el_pool_windows(const el_op_spec *spec, el_window *rows, el_window *columns);

/* The table's allocate, for `count` floats. */
el_status el_backend_allocate_floats(el_backend *backend, size_t count, float **out, el_error *err);

#endif
