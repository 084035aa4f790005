/* As much of MATLAB's MAT-file format, level 5, as ImageNet's meta.mat needs. matio would bring all
 * of HDF5 with it. */
#ifndef EL_TRAINER_DATA_MAT_FILE_H
#define EL_TRAINER_DATA_MAT_FILE_H

#include "trainer/data/name_list.h"

enum { EL_MAT_LIMIT_BYTES = 16 << 20 }; /* of a variable, once it is unpacked */

/* Adds to `out` one field of each element of the struct array `variable`, as text. The field must
 * hold ASCII text or one whole number that is not negative. */
el_status el_mat_read_field(const uint8_t *bytes, size_t count, const char *variable,
                            const char *field, el_name_list *out, el_error *err);

#endif
