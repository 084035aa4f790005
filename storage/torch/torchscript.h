/* A TorchScript module is pickled with all of its attributes alike. Only the source code in its
 * archive says which are parameters and buffers, and so part of its state dict. */
#ifndef EL_STORAGE_TORCH_TORCHSCRIPT_H
#define EL_STORAGE_TORCH_TORCHSCRIPT_H

#include "storage/torch/file.h"

/* Notes the module classes in an entry of the archive's "code" folder, such as "__torch__/a.py". */
el_status el_torchscript_read_code(el_torch_file *file, const char *name, el_region entry,
                                   el_error *err);
/* Whether the value is of such a class. */
bool el_torchscript_is_module(const el_torch_file *file, el_py value);
bool el_torchscript_is_state(const el_torch_file *file, el_py module, const char *attribute);

#endif
