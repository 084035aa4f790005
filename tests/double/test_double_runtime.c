/* Each rule of the runtime's double bites, and spares the correct use beside it. */
#include "children.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "trainer/backend/cuda/kernels.h"
#include "trainer/core/sum/cuda/kernels.h"

enum { BYTES = 2 * sizeof(float) };

static cudaEvent_t new_event(void)
{
    cudaEvent_t event;
    must(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
}

static void device_memory(void)
{
    cudaStream_t stream = new_stream();
    float *device = new_floats(2);
    expect((uintptr_t)device % 256 == 0);
    expect(holds(stream, device, FLOATS(NAN, NAN)));
    if (mistake("host reads device memory")) expect(isnan(*(volatile float *)device));
    if (mistake("freed memory")) {
        must(cudaFree(device));
        expect(new_floats(2) != device);
    }
    float host[2];
    must(cudaMemsetAsync(mistake("host pointer for a device one") ? host : device, 0,
                         BYTES + mistake("one byte too many"),
                         mistake("default stream")      ? NULL
                         : mistake("per-thread stream") ? cudaStreamPerThread
                                                        : stream));
    if (!mistake("free under queued work")) expect(holds(stream, device, FLOATS(0, 0)));
    if (mistake("cudaFreeHost of device memory")) must(cudaFreeHost(device));
    must(cudaFree(device + mistake("free of an inner pointer")));
    must(cudaFree(mistake("double free") ? device : NULL));
}

static void pinned_round_trip(void)
{
    cudaStream_t stream = new_stream();
    float *device = new_floats(4);
    float *in = new_pinned_floats(2);
    float *out = new_pinned_floats(2);
    in[0] = in[1] = 7;
    must(cudaMemcpyAsync(device, in + mistake("copy beyond pinned memory"), BYTES,
                         cudaMemcpyDefault, stream));
    if (mistake("pinned source reused too early")) in[1] = 8;
    must(cudaMemcpyAsync(device + 2 - mistake("overlapping copy"), device, BYTES,
                         cudaMemcpyDeviceToDevice, stream));
    must(cudaMemcpyAsync(out, device + 2, BYTES, cudaMemcpyDefault, stream));
    if (mistake("free of pinned memory under queued work")) must(cudaFreeHost(in));
    if (mistake("one query taken for a wait"))
        expect(cudaStreamQuery(stream) == cudaErrorNotReady);
    else if (!mistake("pinned target read too early"))
        while (cudaStreamQuery(stream) == cudaErrorNotReady)
            must(cudaGetLastError());
    expect(out[0] == 7 && out[1] == 7);
    must(cudaFreeHost(in));
}

static void pageable_round_trip(void)
{
    cudaStream_t stream = new_stream();
    float in[2] = {1, 2};
    float out[2] = {0};
    float again[2] = {0};
    float *device = upload(stream, in, 2);
    in[1] = 3; /* it was staged */
    must(cudaMemcpyAsync(out, device, BYTES, cudaMemcpyDeviceToHost, stream));
    if (mistake("pageable target read too early")) expect(out[1] == 2);
    must(cudaMemcpyAsync(again, out, BYTES, cudaMemcpyHostToHost, stream));
    expect(again[1] == 2);
}

static void two_streams(void)
{
    cudaStream_t producer = new_stream();
    cudaStream_t consumer = new_stream();
    cudaEvent_t event = new_event();
    if (mistake("event recorded before the work")) must(cudaEventRecord(event, producer));
    float *device = upload(producer, FLOATS(1, 2));
    if (!mistake("event recorded before the work")) must(cudaEventRecord(event, producer));
    must(cudaMemsetAsync(device, 0, BYTES, producer));
    if (mistake("destroyed event")) must(cudaEventDestroy(event));
    if (!mistake("no cudaStreamWaitEvent"))
        must(cudaStreamWaitEvent(consumer, event, mistake("unknown flags") ? 8 : 0));
    /* Neither changes what the consumer waits for. */
    must(cudaEventRecord(event, producer));
    must(cudaEventDestroy(event));
    expect(holds(consumer, device, FLOATS(1, 2)));

    must(cudaStreamDestroy(producer));
    expect(new_stream() != producer);
    expect(holds(mistake("destroyed stream") ? producer : consumer, device, FLOATS(0, 0)));
}

static void host_waits_for_event(void)
{
    cudaStream_t stream = new_stream();
    cudaEvent_t first = new_event();
    cudaEvent_t second = new_event();
    must(cudaEventQuery(first)); /* never recorded */
    float *out = new_pinned_floats(2);
    float *device = upload(stream, FLOATS(1, 2));
    must(cudaMemcpyAsync(out, device, sizeof(float), cudaMemcpyDefault, stream));
    must(cudaEventRecord(first, stream));
    must(cudaMemcpyAsync(out + 1, device + 1, sizeof(float), cudaMemcpyDefault, stream));
    must(cudaEventRecord(second, stream));
    expect(cudaEventQuery(first) == cudaErrorNotReady);
    while (cudaEventQuery(first) == cudaErrorNotReady)
        expect(isnan(out[0]));
    expect(out[0] == 1);
    must(cudaEventSynchronize(mistake("wait for an earlier event") ? first : second));
    expect(out[1] == 2);
}

static void *use_from_thread(void *stream)
{
    if (!mistake("thread has set no GPU")) must(cudaSetDevice(mistake("stream of another GPU")));
    must(cudaStreamQuery(stream));
    return NULL;
}

static void two_gpus(void)
{
    if (mistake("allocation before cudaSetDevice")) (void)new_floats(1);
    must(cudaSetDevice(mistake("memory of another GPU")));
    float *device = new_floats(2);
    cudaStream_t stream = new_stream();
    pthread_t thread;
    must(pthread_create(&thread, NULL, use_from_thread, stream));
    must(pthread_join(thread, NULL));
    must(cudaMemsetAsync(device, 0, BYTES, stream));
}

static bool end_collective(void *unused)
{
    (void)unused;
    double_count_collective(-1);
    return true;
}

static void around_a_collective(void)
{
    cudaStream_t stream = new_stream();
    cudaStream_t other = new_stream();
    cudaEvent_t before = new_event();
    cudaEvent_t after = new_event();
    float *device = new_floats(2);
    float *spare = new_floats(2);
    float *pinned = new_pinned_floats(2);
    float pageable[2];
    must(cudaMemsetAsync(device, 0, BYTES, stream));
    must(cudaEventRecord(before, stream));
    (void)double_enter("collective", stream);
    double_count_collective(1);
    double_enqueue(stream, &(double_work){"collective", end_collective, NULL, 0, true});
    double_leave();
    must(cudaEventRecord(after, stream));

    must(cudaEventSynchronize(mistake("event wait behind a collective") ? after : before));
    must(cudaStreamWaitEvent(
        other, mistake("wait behind another stream's collective") ? after : before, 0));
    must(cudaStreamSynchronize(mistake("stream wait behind a collective") ? stream : other));
    must(cudaMemcpyAsync(mistake("pageable copy during a collective") ? pageable : pinned, device,
                         BYTES, cudaMemcpyDefault, stream));
    if (mistake("free during a collective")) must(cudaFree(spare));
    if (mistake("allocation during a collective")) (void)new_floats(1);
    while (cudaStreamQuery(stream) == cudaErrorNotReady)
        continue;
    must(cudaStreamSynchronize(stream));
    must(cudaFree(spare));
}

typedef struct {
    cudaStream_t stream;
    atomic_bool has_begun, may_end, has_ended;
} polled_collective;

static bool end_when_allowed(void *data)
{
    polled_collective *c = *(polled_collective **)data;
    c->has_ended = c->may_end;
    return c->has_ended && end_collective(NULL);
}

static void *poll_collective(void *argument)
{
    polled_collective *c = argument;
    must(cudaSetDevice(0));
    (void)double_enter("collective", c->stream);
    double_count_collective(1);
    double_enqueue(c->stream, &(double_work){"collective", end_when_allowed, &argument,
                                             sizeof argument, true});
    double_leave();
    c->has_begun = true;
    if (mistake("the polling thread blocks")) must(cudaStreamSynchronize(c->stream));
    while (!mistake("the polling thread has ended") &&
           cudaStreamQuery(c->stream) == cudaErrorNotReady)
        double_pause(1000);
    return NULL;
}

/* The other thread may block, and a free waits for the collective. */
static void beside_a_collective(void)
{
    polled_collective c = {.stream = new_stream()};
    cudaStream_t own = new_stream();
    pthread_t thread;
    must(pthread_create(&thread, NULL, poll_collective, &c));
    while (!c.has_begun)
        double_pause(1000);
    if (mistake("the polling thread has ended") || mistake("the polling thread blocks"))
        must(pthread_join(thread, NULL));
    float *device = upload(own, FLOATS(1, 2));
    expect(holds(own, device, FLOATS(1, 2)));
    c.may_end = true;
    must(cudaFree(device));
    expect(c.has_ended);
    must(pthread_join(thread, NULL));
}

static void forking(void)
{
    if (mistake("fork after use")) must(cudaSetDevice(0));
    pid_t pid = fork();
    if (pid == 0) _exit((int)cudaSetDevice(0));
    int status;
    expect(pid > 0 && waitpid(pid, &status, 0) == pid && WIFEXITED(status));
    _exit(WEXITSTATUS(status));
}

static el_cuda_queue load(el_cuda_program program)
{
    static el_cuda_gpu gpu;
    el_error err;
    if (mistake("PTX for a newer driver")) program.image = "\n.version 9.0\n";
    if (mistake("PTX with other arguments"))
        program.image = "\n.version 8.0\n.param .align 8 .b8 accumulate_kernel_param_0[8],";
    must(el_cuda_gpu_init(&gpu, 0, &program, &err));
    return (el_cuda_queue){&gpu, new_stream()};
}

static void default_stream(void)
{
    cudaStream_t own = load(el_sum_program).stream;
    float *device = new_floats(2);
    must(el_cuda_fill(NULL, device, 0, BYTES));
    if (!mistake("no wait for the default stream")) must(el_cuda_order(NULL, own, new_event()));
    expect(holds(own, device, FLOATS(0, 0)));
}

static void kernel_ranges(void)
{
    el_cuda_queue queue = load(el_sum_program);
    cudaStream_t stream = queue.stream;
    uint32_t *words = (uint32_t *)((char *)new_floats(8) + mistake("misaligned kernel argument"));
    el_addition row = {.sums = {words, words + 3},
                       .values = upload(stream, FLOATS(1, 2, 3)),
                       .peak = (uint32_t *)upload(stream, FLOATS(0)),
                       .count = 3 + (size_t)mistake("kernel reads past the end"),
                       .factor = 4,
                       .boost = 1};
    el_accumulate_args args = {{1, {1}}, {row}};
    must(cudaMemsetAsync(words, 0, 6 * sizeof *words, stream));
    must(el_launch_accumulate(&queue, &args,
                              EL_BLOCK_THREADS + (size_t)mistake("wrong number of indices")));
    el_conversion back = {EL_WORDS_TO_FLOAT, new_floats(3), row.sums.low, row.sums.high, 3, 0.5};
    must(el_launch_convert_rows(&queue, &back, 1));
    back.factor = 0; /* the launcher took a copy */
    expect(holds(stream, back.out, FLOATS(2, 4, 6)));
}

static void graphs(void)
{
    cudaStream_t capturing = new_stream();
    cudaStream_t stream = load(el_sum_program).stream;
    float *device = upload(stream, FLOATS(1, 2));
    el_cu_graph graph;
    el_cu_graph_exec exec;
    must(cuStreamBeginCapture_v2(capturing, EL_CU_CAPTURE_THREAD_LOCAL));
    must(el_cuda_fill(capturing, device, 0, sizeof(float)));
    if (mistake("allocation during a capture")) (void)new_floats(1);
    if (mistake("wait during a capture")) must(cuStreamSynchronize(capturing));
    must(cuStreamEndCapture(capturing, &graph));
    must(cuGraphInstantiateWithFlags(&exec, graph, 0));
    must(cuGraphDestroy(graph));
    expect(holds(stream, device, FLOATS(1, 2)));
    if (mistake("a graph's memory is freed")) must(cudaFree(device));
    if (!mistake("captured but not launched")) must(cuGraphLaunch(exec, stream));
    must(cuStreamSynchronize(stream));
    expect(holds(stream, device, FLOATS(0, 2)));
}

/* Copying each row one place down works in ascending order only. */
static void kernel_order(void)
{
    el_cuda_queue queue = load(el_layer_program);
    cudaStream_t stream = queue.stream;
    for (int launch = 0; launch < 2; launch++) {
        float *values = upload(stream, FLOATS(1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3));
        float *out = mistake("indices that depend on each other") ? values : new_floats(8);
        el_gate_args args = {{2, 4, 2, false}, out, values + 4, values + 4};
        must(el_launch_gate(&queue, &args, 2));
        expect(holds(stream, out, FLOATS(2, 2, 2, 2, 3, 3, 3, 3)));
    }
}

int main(void)
{
    static const rule_case cases[] = {
        {"host reads device memory", device_memory, CRASH},
        {"freed memory", device_memory, "bounds"},
        {"host pointer for a device one", device_memory, "bounds"},
        {"one byte too many", device_memory, "bounds"},
        {"default stream", device_memory, "default-stream"},
        {"per-thread stream", device_memory, "default-stream"},
        {"free under queued work", device_memory, "free-in-use"},
        {"cudaFreeHost of device memory", device_memory, "free"},
        {"free of an inner pointer", device_memory, "free"},
        {"double free", device_memory, "free"},
        {"copy beyond pinned memory", pinned_round_trip, "bounds"},
        {"pinned source reused too early", pinned_round_trip, WRONG_ANSWER},
        {"overlapping copy", pinned_round_trip, "overlap"},
        {"free of pinned memory under queued work", pinned_round_trip, "free-in-use"},
        {"one query taken for a wait", pinned_round_trip, WRONG_ANSWER},
        {"pinned target read too early", pinned_round_trip, WRONG_ANSWER},
        {"pageable target read too early", pageable_round_trip, WRONG_ANSWER},
        {"event recorded before the work", two_streams, WRONG_ANSWER},
        {"no cudaStreamWaitEvent", two_streams, WRONG_ANSWER},
        {"unknown flags", two_streams, "argument"},
        {"destroyed event", two_streams, "handle"},
        {"destroyed stream", two_streams, "handle"},
        {"wait for an earlier event", host_waits_for_event, WRONG_ANSWER},
        {"allocation before cudaSetDevice", two_gpus, "current-gpu"},
        {"thread has set no GPU", two_gpus, "current-gpu"},
        {"stream of another GPU", two_gpus, "current-gpu"},
        {"memory of another GPU", two_gpus, "current-gpu"},
        {"event wait behind a collective", around_a_collective, "blocking"},
        {"stream wait behind a collective", around_a_collective, "blocking"},
        {"wait behind another stream's collective", around_a_collective, "blocking"},
        {"pageable copy during a collective", around_a_collective, "blocking"},
        {"free during a collective", around_a_collective, "blocking"},
        {"allocation during a collective", around_a_collective, "blocking"},
        {"the polling thread blocks", beside_a_collective, "blocking"},
        {"the polling thread has ended", beside_a_collective, "blocking"},
        {"fork after use", forking, "fork"},
        {"no wait for the default stream", default_stream, WRONG_ANSWER},
        {"allocation during a capture", graphs, "capture"},
        {"wait during a capture", graphs, "capture"},
        {"a graph's memory is freed", graphs, "bounds"},
        {"captured but not launched", graphs, WRONG_ANSWER},
        {"PTX for a newer driver", kernel_ranges, "image"},
        {"PTX with other arguments", kernel_ranges, "image"},
        {"misaligned kernel argument", kernel_ranges, "alignment"},
        {"kernel reads past the end", kernel_ranges, "bounds"},
        {"wrong number of indices", kernel_ranges, "launch"},
        {"indices that depend on each other", kernel_order, WRONG_ANSWER},
    };
    return run_rule_cases(cases, sizeof cases / sizeof *cases);
}
