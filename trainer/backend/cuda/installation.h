#ifndef EL_BACKEND_CUDA_INSTALLATION_H
#define EL_BACKEND_CUDA_INSTALLATION_H

#include "common/base/error.h"

/* EL_INVALID unless cuDNN is whole, and for our CUDA. Needs no GPU. */
el_status el_dnn_check_installation(el_error *err);

#endif
