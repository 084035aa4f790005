elastic_module(el_nccl SOURCES communicator.c environment.c variables.c watchdog.c
                       PUBLIC el_comm el_cuda)
elastic_stub(nccl_stub libnccl.so.2 nccl_api.h)
