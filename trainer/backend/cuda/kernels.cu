#include "trainer/backend/cuda/kernels.h"
#include "trainer/cuda/grid.cuh"

EL_LAYER_KERNELS(EL_DEFINE_KERNEL)
