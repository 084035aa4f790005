/* ImageNet's devkit: its meta.mat if the input starts like one, and otherwise its archive. */
#include "common/base/files.h"
#include "fuzz.h"
#include "trainer/data/labels.h"
#include "trainer/data/mat_file.h"

static el_status read_devkit(const uint8_t *data, size_t size, el_labels *out, el_error *err)
{
    if (size > 0 && *data == 'M') {
        EL_TRY(el_mat_read_field(data, size, "synsets", "WNID", &out->classes, err));
        return el_mat_read_field(data, size, "synsets", "ILSVRC2012_ID", &out->files, err);
    }
    el_path path;
    EL_TRY(el_path_join(&path, fuzz_file("devkit.tar", data, size), "devkit.tar", err));
    return el_labels_read(out, path.text, err);
}

bool fuzz_one(const uint8_t *data, size_t size)
{
    el_error err;
    el_labels labels = {0};
    el_status status = read_devkit(data, size, &labels, &err);
    EL_ASSERT(status == EL_OK || status == EL_INVALID);
    el_labels_deinit(&labels);
    return status == EL_OK;
}
