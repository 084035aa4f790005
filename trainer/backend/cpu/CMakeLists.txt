elastic_module(el_backend_cpu
  SOURCES average_pool.c batch_norm.c cpu.c direct.c dropout.c junction.c lane.c linear.c loss.c
          max_pool.c packing.c patches.c primitive.c product.c relu.c tiles.c transpose.c update.c
          winograd.c
  PUBLIC el_backend
  PRIVATE oneDNN OpenMP::OpenMP_C)
# A square root that has to set errno cannot be vectorised.
set_source_files_properties(update.c PROPERTIES COMPILE_OPTIONS -fno-math-errno)
# Nor can a sum that is needed only if a ReLU passed, while it might trap.
set_source_files_properties(batch_norm.c PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
# Tracking the variables of the unrolled loops for a debugger would double the time to compile them.
set_source_files_properties(tiles.c PROPERTIES COMPILE_OPTIONS -g1)
# With a sanitizer in the unrolled loops, each clone takes long to compile, and at -O1 to run.
if(ELASTIC_SANITIZE)
  set_source_files_properties(tiles.c PROPERTIES COMPILE_OPTIONS "-O2;-march=native"
                                                 COMPILE_DEFINITIONS EL_VECTOR_LOOP=)
endif()
