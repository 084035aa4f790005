/* Usage: restore WORK_DIR
 *
 * Prints the milliseconds that it takes to find, verify and read the newest checkpoint and copy it
 * into tensors that exist already, as a worker does when it resumes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "storage/catalog_source.h"

static el_status load(const char *work_dir, el_snapshot *out, el_error *err)
{
    el_path path;
    return el_catalog_load_source(work_dir, out, &path, err);
}

static el_status measure(const char *work_dir, el_snapshot *tensors, el_error *err)
{
    double began = el_now_seconds();
    el_snapshot loaded;
    EL_TRY(load(work_dir, &loaded, err));
    memcpy(tensors->bytes, loaded.bytes,
           EL_MIN(tensors->layout.total_bytes, loaded.layout.total_bytes));
    el_snapshot_deinit(&loaded);
    if (printf("%f\n", 1e3 * (el_now_seconds() - began)) > 0) return EL_OK;
    return el_fail_errno(err, EL_IO, "cannot write");
}

int main(int argc, char **argv)
{
    if (argc != 2) return EL_EXIT_BAD_INPUT;
    el_error err;
    el_snapshot tensors = {0};
    el_status status = load(argv[1], &tensors, &err);
    if (status == EL_OK) status = measure(argv[1], &tensors, &err);
    el_snapshot_deinit(&tensors);
    return status == EL_OK ? EXIT_SUCCESS : el_report_error(&err);
}
