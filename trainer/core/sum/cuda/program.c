#include "trainer/core/sum/cuda/kernels.h"

EL_DEFINE_PROGRAM(el_sum_program, EL_SUM_KERNELS);
