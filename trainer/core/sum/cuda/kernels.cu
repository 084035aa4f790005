#include "trainer/core/sum/cuda/kernels.h"
#include "trainer/cuda/grid.cuh"

EL_SUM_KERNELS(EL_DEFINE_KERNEL)
