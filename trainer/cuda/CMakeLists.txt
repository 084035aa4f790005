elastic_module(el_cuda SOURCES gpu.c queue.c PUBLIC el_common)
elastic_stub(driver_stub libcuda.so.1 driver.h)
