/* cuDNN's convolutions. Every engine is the same matrix product over unfolded patches. */
#include <stdlib.h>
#include <string.h>

#include "arithmetic.h"
#include "descriptors.h"

enum { X = DOUBLE_X, W = DOUBLE_W, Y = DOUBLE_Y, WORKSPACE_ALIGNMENT = 16 };

static const char call[] = "cudnnBackendExecute";

typedef struct {
    double_convolution convolution;
    void *tensors[DOUBLE_ROLES], *workspace;
} job;

static int input_place(const double_convolution *g, size_t axis, size_t output, size_t tap)
{
    size_t taps = axis == 0 ? g->shapes[W].h : g->shapes[W].w;
    size_t size = axis == 0 ? g->shapes[X].h : g->shapes[X].w;
    int place = (int)output * g->strides[axis] + (int)(g->flipped ? taps - 1 - tap : tap) -
                g->paddings[axis];
    return place < (int)size ? place : -1;
}

/* For each weight of a filter and each output, the place of its input among one group's channels
 * of one sample: [weights, outputs], or the other way round. */
static int *list_places(const double_convolution *g, bool by_output)
{
    double_shape x = g->shapes[X];
    double_shape w = g->shapes[W];
    double_shape y = g->shapes[Y];
    size_t weights = w.c * w.h * w.w;
    size_t outputs = y.h * y.w;
    int *places = double_allocate(weights * outputs, sizeof *places);
    for (size_t t = 0; t < weights; t++) {
        int plane = (int)(t / (w.h * w.w) * x.h * x.w);
        for (size_t i = 0, o = 0; i < y.h; i++) {
            int row = input_place(g, 0, i, t / w.w % w.h);
            for (size_t j = 0; j < y.w; j++, o++) {
                int column = input_place(g, 1, j, t % w.w);
                places[by_output ? o * weights + t : t * outputs + o] =
                    row < 0 || column < 0 ? -1 : plane + row * (int)x.w + column;
            }
        }
    }
    return places;
}

/* Adds to the tensor that is written. All are floats, with their channels first. */
static void convolve(const double_convolution *g, float *const tensors[DOUBLE_ROLES])
{
    size_t groups = g->shapes[X].c / g->shapes[W].c;
    size_t filters = g->shapes[W].n / groups;
    size_t weights = g->shapes[W].c * g->shapes[W].h * g->shapes[W].w;
    size_t inputs = g->shapes[W].c * g->shapes[X].h * g->shapes[X].w;
    size_t outputs = g->shapes[Y].h * g->shapes[Y].w;
    int *places = list_places(g, g->written == DOUBLE_W);
    float *patches = double_allocate(weights * outputs, sizeof *patches);
    for (size_t part = 0; part < g->shapes[X].n * groups; part++) {
        float *x = tensors[X] + part * inputs;
        float *w = tensors[W] + part % groups * filters * weights;
        float *y = tensors[Y] + part * filters * outputs;
        if (g->written == DOUBLE_X) {
            memset(patches, 0, weights * outputs * sizeof *patches);
            double_multiply_add(patches, (double_matrix){w, 1, weights}, y, weights, filters,
                                outputs);
            double_scatter_add(x, patches, places, weights * outputs);
            continue;
        }
        double_gather(patches, x, places, weights * outputs);
        if (g->written == DOUBLE_Y)
            double_multiply_add(y, (double_matrix){w, weights, 1}, patches, filters, weights,
                                outputs);
        else
            double_multiply_add(w, (double_matrix){y, outputs, 1}, patches, filters, outputs,
                                weights);
    }
    free(patches);
    free(places);
}

static size_t bytes_of(const job *j, double_role r)
{
    return double_shape_count(j->convolution.shapes[r]) * (j->convolution.bf16 ? 2 : sizeof(float));
}

static void *reach(const job *j, double_role r)
{
    return double_resolve_items(call, j->tensors[r], bytes_of(j, r), 1,
                                j->convolution.alignments[r]);
}

static void *reach_workspace(const job *j)
{
    return double_resolve_items(call, j->workspace, j->convolution.workspace_bytes, 1,
                                WORKSPACE_ALIGNMENT);
}

static void transfer(const job *j, double_role r, float *plain, bool to_device)
{
    double_shape s = j->convolution.shapes[r];
    double_transpose(plain, reach(j, r), s.n, s.c, s.h * s.w, j->convolution.bf16, to_device);
}

static bool run_convolution(void *data)
{
    const job *j = data;
    const double_convolution *g = &j->convolution;
    memset(reach_workspace(j), 0xff, g->workspace_bytes);
    float *copies[DOUBLE_ROLES];
    for (double_role r = DOUBLE_X; r < DOUBLE_ROLES; r++) {
        size_t count = double_shape_count(g->shapes[r]);
        copies[r] = double_allocate(count, sizeof(float));
        if (r == g->written) continue;
        transfer(j, r, copies[r], false);
        if (g->on_tensor_cores) double_round_to_tf32(copies[r], count);
    }
    convolve(g, copies);
    transfer(j, g->written, copies[g->written], true);
    for (double_role r = DOUBLE_X; r < DOUBLE_ROLES; r++)
        free(copies[r]);
    return true;
}

void double_convolve(cudaStream_t stream, const double_convolution *convolution,
                     void *const tensors[DOUBLE_ROLES], void *workspace)
{
    job j = {*convolution, {tensors[X], tensors[W], tensors[Y]}, workspace};
    double_role written = convolution->written;
    (void)reach_workspace(&j);
    for (double_role r = DOUBLE_X; r < DOUBLE_ROLES; r++) {
        size_t bytes = bytes_of(&j, r);
        (void)reach(&j, r);
        double_check_apart(call, tensors[r], bytes, workspace, convolution->workspace_bytes);
        if (r != written)
            double_check_apart(call, tensors[r], bytes, tensors[written], bytes_of(&j, written));
    }
    double_shape w = convolution->shapes[W];
    size_t products = double_shape_count(convolution->shapes[Y]) * w.c * w.h * w.w;
    double_enqueue_computing(stream, &(double_work){call, run_convolution, &j, sizeof j, false},
                             2 * products);
}
