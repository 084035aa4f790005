#include "trainer/backend/cuda/kernels.h"

EL_DEFINE_PROGRAM(el_layer_program, EL_LAYER_KERNELS);
