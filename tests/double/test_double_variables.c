/* The variables that shape the double's machine, inject faults and trace calls. */
#include "children.h"

#include <cublas_v2.h>
#include <cudnn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#define say(...) expect(fprintf(stderr, __VA_ARGS__) > 0)

static void assert_says(void (*scenario)(void), const char *settings, int code, const char *output)
{
    child c = run_child(scenario, settings);
    assert_ends(&c, code);
    assert_string_equal(c.output, output);
}

static void list_gpus(void)
{
    int count = -1;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status != cudaSuccess) say("%s %d", cudaGetErrorName(status), count);
    for (int i = 0; i < count; i++) {
        char bus[16];
        struct cudaDeviceProp properties;
        int current;
        must(cudaSetDevice(i));
        must(cudaGetDevice(&current));
        must(cudaDeviceGetPCIBusId(bus, sizeof bus, current));
        must(cudaGetDeviceProperties(&properties, i));
        say("%s %d.%d %s;", properties.name, properties.major, properties.minor, bus);
    }
    expect(cudaSetDevice(count) == (count < 0 ? cudaErrorNoDevice : cudaErrorInvalidDevice));
}

static void gpus_are_counted_filtered_and_ordered(void **unused)
{
    (void)unused;
    assert_says(list_gpus, "", 0, "CUDA double 9.0 0000:10:00.0;");
    assert_says(list_gpus, "CUDA_DOUBLE_CAPABILITY=121", 0, "CUDA double 12.1 0000:10:00.0;");
    assert_says(list_gpus, "CUDA_DOUBLE_GPUS=4 CUDA_VISIBLE_DEVICES=2,0,7,1", 0,
                "CUDA double 9.0 0000:12:00.0;CUDA double 9.0 0000:10:00.0;");
    assert_says(list_gpus, "CUDA_DOUBLE_GPUS=0", 0, "cudaErrorNoDevice -1");
    assert_says(list_gpus, "CUDA_VISIBLE_DEVICES=", 0, "cudaErrorNoDevice -1");
}

static void exhaust_memory(void)
{
    size_t free_bytes;
    size_t total_bytes;
    void *more;
    must(cudaSetDevice(0));
    float *first = new_floats(200);
    must(cudaMemGetInfo(&free_bytes, &total_bytes));
    expect(free_bytes == 200 && total_bytes == 1000);
    expect(cudaMalloc(&more, 201) == cudaErrorMemoryAllocation);
    expect(cudaGetLastError() == cudaErrorMemoryAllocation);
    must(cudaGetLastError());
    must(cudaFree(first));
    must(cudaMalloc(&more, 1000));
}

static void memory_is_limited_and_counted(void **unused)
{
    (void)unused;
    assert_passes(exhaust_memory, "CUDA_DOUBLE_MEMORY=1000");
}

static void allocate_thrice(void)
{
    must(cudaSetDevice(0));
    for (int i = 0; i < 3; i++) {
        void *memory;
        say("%d ", (int)cudaMalloc(&memory, 1));
    }
}

static void faults_fire_at_the_calls_they_name(void **unused)
{
    (void)unused;
    assert_says(allocate_thrice, "CUDA_DOUBLE_FAULTS=cudaFree@1=kill,cudaMalloc@2=error", 0,
                "0 CUDA double: fault cudaMalloc@2=error\n2 0 ");
    assert_says(allocate_thrice, "CUDA_DOUBLE_FAULTS=cudaMalloc@2+=error", 0,
                "0 CUDA double: fault cudaMalloc@2+=error\n"
                "2 CUDA double: fault cudaMalloc@2+=error\n2 ");
    assert_says(allocate_thrice, "CUDA_DOUBLE_FAULTS=*@3=sticky", 0,
                "0 CUDA double: fault *@3=sticky\n700 700 ");
    assert_says(allocate_thrice, "CUDA_DOUBLE_FAULTS=cudaMalloc@2=kill", -SIGKILL,
                "0 CUDA double: fault cudaMalloc@2=kill\n");
}

static void malformed_variables_are_refused(void **unused)
{
    (void)unused;
    static const char *const settings[] = {"CUDA_DOUBLE_FAULTS=cudaMalloc",
                                           "CUDA_DOUBLE_FAULTS=cudaMalloc@0=kill",
                                           "CUDA_DOUBLE_FAULTS=cudaMalloc@1=crash",
                                           "CUDA_DOUBLE_FAULTS=@1=kill",
                                           "CUDA_DOUBLE_GPUS=-1",
                                           "CUDA_DOUBLE_MEMORY=1G"};
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        child c = run_child(allocate_thrice, settings[i]);
        assert_ends(&c, DOUBLE_EXIT_VIOLATION);
        assert_contains(c.output, "rule variables");
    }
}

static void a_fault_fires_in_one_process_only(void **state)
{
    char settings[1024];
    assert_true(snprintf(settings, sizeof settings,
                         "CUDA_DOUBLE_FAULTS=cudaMalloc@1=kill,cudaMalloc@2+=error "
                         "CUDA_DOUBLE_ONCE=%s/once",
                         (char *)*state) < (int)sizeof settings);
    assert_says(allocate_thrice, settings, -SIGKILL, "CUDA double: fault cudaMalloc@1=kill\n");
    assert_says(allocate_thrice, settings, 0,
                "0 CUDA double: fault cudaMalloc@2+=error\n"
                "2 CUDA double: fault cudaMalloc@2+=error\n2 ");
    assert_says(allocate_thrice, settings, 0, "0 0 0 ");
}

static void fill_and_poll(void)
{
    cudaStream_t stream = new_stream();
    must(cudaMemsetAsync(new_floats(1), 0, 1, stream));
    say("queued ");
    cudaError_t status = cudaErrorNotReady;
    for (int i = 0; i < 100 && status == cudaErrorNotReady; i++)
        status = cudaStreamQuery(stream);
    say("%s", cudaGetErrorName(status));
}

static void queued_work_hangs_or_dies_when_it_runs(void **unused)
{
    (void)unused;
    assert_says(fill_and_poll, "", 0, "queued cudaSuccess");
    assert_says(fill_and_poll, "CUDA_DOUBLE_FAULTS=cudaMemsetAsync@1=hang", 0,
                "CUDA double: fault cudaMemsetAsync@1=hang\nqueued cudaErrorNotReady");
    assert_says(fill_and_poll, "CUDA_DOUBLE_FAULTS=cudaMemsetAsync@1=die", -SIGKILL,
                "CUDA double: fault cudaMemsetAsync@1=die\nqueued ");
}

static void clean_up_after_sticky_error(void)
{
    cudaStream_t stream = new_stream();
    cudnnHandle_t cudnn;
    cublasHandle_t cublas;
    must(cudnnCreate(&cudnn));
    must(cublasCreate(&cublas));
    float *device = upload(stream, FLOATS(1));
    expect(cudaStreamQuery(stream) == cudaErrorIllegalAddress);
    for (int i = 0; i < 2; i++)
        expect(cudaGetLastError() == cudaErrorIllegalAddress);
    expect(cudnnSetStream(cudnn, stream) == CUDNN_STATUS_EXECUTION_FAILED_CUDART);
    expect(cublasSetStream(cublas, stream) == CUBLAS_STATUS_EXECUTION_FAILED);
    expect(cudaFree(device) == cudaErrorIllegalAddress);
    expect(cudaStreamDestroy(stream) == cudaErrorIllegalAddress);
}

static void a_sticky_error_reaches_every_library(void **unused)
{
    (void)unused;
    assert_passes(clean_up_after_sticky_error, "CUDA_DOUBLE_FAULTS=cudaStreamQuery@1=sticky");
}

static void copy_on_second_stream(void)
{
    (void)new_stream();
    cudaStream_t stream = new_stream();
    float *device = upload(stream, FLOATS(1, 2));
    must(cudaMemcpyAsync(new_pinned_floats(1), device, 4, cudaMemcpyDefault, stream));
}

static void the_trace_names_calls_streams_and_copies(void **state)
{
    char text[1024];
    assert_true(snprintf(text, sizeof text, "CUDA_DOUBLE_TRACE=%s/trace", (char *)*state) > 0);
    child c = run_child(copy_on_second_stream, text);
    assert_ends(&c, 0);
    assert_true(snprintf(text, sizeof text, "%s/trace.%d", (char *)*state, c.pid) > 0);
    FILE *trace = fopen(text, "r");
    assert_non_null(trace);
    text[fread(text, 1, sizeof text - 1, trace)] = '\0';
    assert_int_equal(fclose(trace), 0);
    assert_string_equal(text, "cudaSetDevice 0\ncudaStreamCreateWithFlags 0 priority 0\n"
                              "cudaSetDevice 0\ncudaStreamCreateWithFlags 0 priority 0\n"
                              "cudaMalloc 0 8\ncudaMemcpyAsync 2 pageable>device 8\n"
                              "cudaMallocHost 0 4\ncudaMemcpyAsync 2 device>pinned 4\n");
}

#ifdef __SANITIZE_ADDRESS__
static bool leaks(const char *kind)
{
    const char *chosen = getenv("LEAK_CHECK");
    return chosen && strcmp(chosen, kind) == 0;
}

static void *create_and_destroy(void *unused)
{
    cudaStream_t stream = new_stream();
    cudaEvent_t event;
    cudnnHandle_t cudnn;
    cublasHandle_t cublas;
    must(cudaEventCreateWithFlags(&event, 0));
    must(cudaEventRecord(event, stream));
    must(cudnnCreate(&cudnn));
    must(cudnnSetStream(cudnn, stream));
    must(cublasCreate(&cublas));
    float *device = new_floats(1);
    float *pinned = new_pinned_floats(1);
    if (!leaks("device")) must(cudaFree(device));
    if (!leaks("pinned")) must(cudaFreeHost(pinned));
    if (!leaks("cudnn")) must(cudnnDestroy(cudnn));
    if (!leaks("cublas")) must(cublasDestroy(cublas));
    if (!leaks("event")) must(cudaEventDestroy(event));
    if (!leaks("stream")) must(cudaStreamDestroy(stream));
    return unused;
}

/* In a thread, whose stack and registers keep no stale pointer alive afterwards. */
static void look_for_leaks(void)
{
    pthread_t thread;
    must(pthread_create(&thread, NULL, create_and_destroy, NULL));
    must(pthread_join(thread, NULL));
    expect(__lsan_do_recoverable_leak_check() == 0);
}

static void what_is_not_destroyed_leaks(void **unused)
{
    (void)unused;
    static const char *const settings[] = {"LEAK_CHECK=device", "LEAK_CHECK=pinned",
                                           "LEAK_CHECK=cudnn",  "LEAK_CHECK=cublas",
                                           "LEAK_CHECK=event",  "LEAK_CHECK=stream"};
    assert_passes(look_for_leaks, "LEAK_CHECK=nothing");
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        child c = run_child(look_for_leaks, settings[i]);
        assert_ends(&c, CHILD_WRONG_ANSWER);
    }
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gpus_are_counted_filtered_and_ordered),
        cmocka_unit_test(memory_is_limited_and_counted),
        cmocka_unit_test(faults_fire_at_the_calls_they_name),
        cmocka_unit_test(malformed_variables_are_refused),
        folder_test(a_fault_fires_in_one_process_only),
        cmocka_unit_test(queued_work_hangs_or_dies_when_it_runs),
        cmocka_unit_test(a_sticky_error_reaches_every_library),
        folder_test(the_trace_names_calls_streams_and_copies),
#ifdef __SANITIZE_ADDRESS__
        cmocka_unit_test(what_is_not_destroyed_leaks),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
