# The sums on a GPU need nothing of NVIDIA's to build, so only ELASTIC_CUDA=OFF leaves them out.
# elastic-train's layers need the toolkit, cuBLAS and cuDNN. This looks for those, and sets
# ELASTIC_HAS_TOOLKIT. For those in other places, set CUDAToolkit_ROOT and CMAKE_PREFIX_PATH.
set(ELASTIC_CUDA AUTO CACHE STRING "Build the CUDA modules: ON, OFF, or AUTO for if possible")
# Machine code for each family that CUDA 13 supports, and PTX for those to come.
set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90 100-real 120-real CACHE STRING
    "The GPUs that the layers' kernels are compiled for")
set(ELASTIC_HAS_TOOLKIT OFF)

# elastic_stub(NAME SONAME HEADER): a library to link to in place of SONAME, with the functions that
# HEADER declares. Its file has another name, so that it is never loaded.
function(elastic_stub name soname header)
  file(STRINGS ${header} lines REGEX "^[a-z].*[ *](cu|nccl)[A-Za-z0-9_]+\\(")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  string(REGEX MATCHALL "(cu|nccl)[A-Za-z0-9_]+\\(" functions "${lines}")
  list(JOIN functions "void) {}\nvoid " source)
  file(CONFIGURE OUTPUT ${name}.c CONTENT "void ${source}void) {}\n")
  add_library(${name} SHARED "${CMAKE_CURRENT_BINARY_DIR}/${name}.c")
  target_compile_options(${name} PRIVATE -Wno-missing-prototypes)
  target_link_options(${name} PRIVATE LINKER:-soname,${soname})
  set_target_properties(${name} PROPERTIES NO_SONAME ON C_VISIBILITY_PRESET default
                        LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/stubs")
endfunction()

# elastic_embed(TARGET SYMBOL FILE): gives TARGET the file's bytes, and a zero, as an array.
function(elastic_embed target symbol file)
  file(CONFIGURE OUTPUT ${symbol}.c @ONLY CONTENT [[
__asm__(".pushsection .rodata\n.balign 16\n.globl @symbol@\n.hidden @symbol@\n@symbol@:\n"
        ".incbin \"@file@\"\n.byte 0\n.popsection");
]])
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c")
  set_source_files_properties("${source}" PROPERTIES OBJECT_DEPENDS "${file}")
  target_sources(${target} PRIVATE "${source}")
endfunction()

# elastic_fatbin(SOURCE OUTPUT): the kernels of a .cu file, as the driver loads them.
function(elastic_fatbin source output)
  set(options --fmad=false) # as -ffp-contract=off
  if(ELASTIC_WERROR)
    list(APPEND options --Werror=all-warnings)
  endif()
  foreach(architecture ${CMAKE_CUDA_ARCHITECTURES})
    string(REGEX REPLACE "-.*" "" number ${architecture})
    if(NOT architecture MATCHES virtual)
      list(APPEND options --generate-code=arch=compute_${number},code=sm_${number})
    endif()
    if(NOT architecture MATCHES real)
      list(APPEND options --generate-code=arch=compute_${number},code=compute_${number})
    endif()
  endforeach()
  add_custom_command(OUTPUT "${output}" DEPENDS "${source}" DEPFILE "${output}.d" VERBATIM
                     COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" --fatbin ${options} -MD -MF
                             "${output}.d" -I "${PROJECT_SOURCE_DIR}" -o "${output}" "${source}")
endfunction()

if(NOT ELASTIC_CUDA OR ELASTIC_LIBRARY_ONLY)
  return()
endif()

find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn_ops.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  # pip's wheels have only the versioned names.
  find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR})
  find_library(NCCL_LIBRARY NAMES libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()

if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  set(lacking "CUDA 13 toolkit")
elseif(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  set(lacking "NCCL 2")
elseif(NOT TARGET CUDA::cublas)
  set(lacking "cuBLAS")
elseif(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  set(lacking "cuDNN 9")
endif()
if(lacking AND NOT ELASTIC_CUDA STREQUAL AUTO)
  message(FATAL_ERROR "ELASTIC_CUDA is ${ELASTIC_CUDA}, but no ${lacking} was found")
elseif(lacking)
  message(NOTICE "No ${lacking} was found, so this elastic-train computes on CPUs only")
  return()
endif()

set(ELASTIC_HAS_TOOLKIT ON)
get_filename_component(nccl_folder "${NCCL_LIBRARY}" DIRECTORY)
set(ELASTIC_NVIDIA_FOLDERS "${CUDAToolkit_LIBRARY_DIR}" "${nccl_folder}")
list(REMOVE_ITEM ELASTIC_NVIDIA_FOLDERS ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES})

# Our sources see only the headers, so that the same objects link to NVIDIA's libraries or to the
# tests' double.
add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE
                           ${CUDAToolkit_INCLUDE_DIRS} "${CUDNN_INCLUDE_DIR}" "${NCCL_INCLUDE_DIR}")
