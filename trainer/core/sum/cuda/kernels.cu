#include "trainer/core/sum/cuda/kernels.h"
#include "trainer/cuda/launch.cuh"

EL_SUM_KERNELS(EL_DEFINE_LAUNCHER)
