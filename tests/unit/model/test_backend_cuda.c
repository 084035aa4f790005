/* The conformance suite on the CUDA back end, at each precision. */
#include "common/base/log.h"
#include "conformance.h"
#include "gpu.h"
#include "networks_agree.h"

/* A tolerance for fp32 that TF32 would miss by far shows that it does not creep in unasked. */
static const double product_tolerances[] = {[EL_FP32] = 1e-5, [EL_TF32] = 2e-3, [EL_BF16] = 1.5e-2};
/* A few ReLUs and pools choose otherwise, and each such choice changes a whole term. */
static const double network_tolerances[] = {[EL_FP32] = 1e-2, [EL_TF32] = 0.1, [EL_BF16] = 0.3};

int main(void)
{
    test_gpu_require();
    int failures = 0;
    for (el_precision precision = EL_FP32; precision <= EL_BF16; precision++) {
        el_error err;
        el_backend *backend;
        if (test_gpu_open_backend(precision, &backend, &err) != EL_OK) return el_report_error(&err);
        el_log("testing %s", backend->numerics);
        failures += run_conformance_suite(
            (conformance_subject){backend, 1e-5, product_tolerances[precision]});
        failures += run_network_suite(backend, network_tolerances[precision]);
        el_backend_destroy(backend);
    }
    return failures;
}
