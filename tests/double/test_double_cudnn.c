/* The cuDNN double's results equal ones worked out by hand, and its rules on memory bite. Those on
 * engines are shown by the product's mutants. */
#include "children.h"

#include "trainer/backend/cuda/engines.h"

static cudaStream_t stream;
static cudnnHandle_t handle;

static void begin(void)
{
    stream = new_stream();
    must(cudnnCreate(&handle));
    if (!mistake("no stream")) must(cudnnSetStream(handle, stream));
    if (mistake("destroyed handle")) must(cudnnDestroy(handle));
}

/* Gives the workspace. */
static float *run(el_op_spec spec, el_precision precision, el_dnn_pass pass, const float *input,
                  const float *filter, const float *output)
{
    el_error err;
    el_dnn_plan plan;
    must(el_dnn_plan_init(&plan, &(el_dnn_target){handle, .precision = precision}, &spec, pass,
                          &err));
    void *workspace;
    must(cudaMalloc(&workspace, plan.workspace_bytes - mistake("short workspace")));
    must(cudaMemsetAsync(workspace, 0, sizeof(float), stream));
    must(el_dnn_plan_run(&plan, handle, (const void *[]){input, filter, output}, workspace, &err));
    el_dnn_plan_deinit(&plan);
    return workspace;
}

/* One filter of 2 x 2 over 2 x 3 values, with a frame of padding and a stride of 2. */
static el_op_spec small_layer(void)
{
    return (el_op_spec){.batch = 1,
                        .input = {1, 2, 3},
                        .output = {1, 2, 2 + (size_t)mistake("wrong output size")},
                        .window = {2, 2, 1},
                        .groups = 1};
}

static void forwards(void)
{
    begin();
    float *x = upload(stream, FLOATS(1 + 0x1p-12F, 2, 3, 4, 5, 6, 0, 0));
    float *w = upload(stream, FLOATS(1, 2, 3, 4));
    float *y =
        mistake("convolution in place") ? x : new_floats(4 - (size_t)mistake("short output"));
    float *workspace = run(small_layer(), mistake("TF32") ? EL_TF32 : EL_FP32, EL_FORWARD,
                           x + mistake("misaligned input"), w, y);
    expect(holds(stream, y, FLOATS(4 + 0x1p-10F, 18, 8, 17)));
    if (mistake("data kept in the workspace")) expect(holds(stream, workspace, FLOATS(0)));
}

static void backwards(void)
{
    begin();
    float *x = upload(stream, FLOATS(1, 2, 3, 4, 5, 6));
    float *w = upload(stream, FLOATS(1, 2, 3, 4));
    float *dy = upload(stream, FLOATS(1, 10, 100, 1000));
    float *out = new_floats(6);
    (void)run(small_layer(), EL_FP32, mistake("another pass") ? EL_FORWARD : EL_TO_INPUT, out, w,
              dy);
    expect(holds(stream, out, FLOATS(4, 30, 40, 200, 1000, 2000)));
    (void)run(small_layer(), EL_FP32, EL_TO_WEIGHT, x, out, dy);
    expect(holds(stream, out, FLOATS(5000, 6400, 20, 31)));
}

/* Two pixels of two channels. The first sum, 259, lies halfway between two values of bf16. */
static void bf16_and_groups(void)
{
    begin();
    el_op_spec spec = {
        .batch = 1, .input = {2, 1, 2}, .output = {1, 1, 2}, .window = {1, 1, 0}, .groups = 1};
    float *x = upload(stream, FLOATS(bf16_pair(256, 1), bf16_pair(1, 2)));
    float *w = upload(stream, FLOATS(bf16_pair(1, 3)));
    float *y = new_floats(2);
    (void)run(spec, EL_BF16, EL_FORWARD, x, w, y);
    expect(holds(stream, y, FLOATS(bf16_pair(260, 7))));
    spec.groups = 2;
    spec.output.channels = 2 - (size_t)mistake("groups that do not divide");
    (void)run(spec, EL_BF16, EL_FORWARD, x, w, y);
    expect(holds(stream, y, FLOATS(bf16_pair(256, 3), bf16_pair(1, 6))));
}

int main(void)
{
    static const rule_case cases[] = {
        {"no stream", forwards, "default-stream"},
        {"destroyed handle", forwards, "handle"},
        {"wrong output size", forwards, "shape"},
        {"TF32", forwards, WRONG_ANSWER},
        {"convolution in place", forwards, "overlap"},
        {"short output", forwards, "bounds"},
        {"short workspace", forwards, "bounds"},
        {"misaligned input", forwards, "alignment"},
        {"data kept in the workspace", forwards, WRONG_ANSWER},
        {"another pass", backwards, WRONG_ANSWER},
        {"groups that do not divide", bf16_and_groups, "shape"},
    };
    return run_rule_cases(cases, sizeof cases / sizeof *cases);
}
