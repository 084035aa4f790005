find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.66)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson>=2.13)
pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)
pkg_check_modules(OPENSSL REQUIRED IMPORTED_TARGET openssl>=3.0)
# Shards are LMDB 0.9 files, which later series neither read nor write. 0.9.90 is 1.0's preview.
pkg_check_modules(LMDB REQUIRED IMPORTED_TARGET lmdb>=0.9 lmdb<0.9.90)
pkg_check_modules(ZIP REQUIRED IMPORTED_TARGET libzip>=1.5)
pkg_check_modules(ARCHIVE REQUIRED libarchive>=3.2) # not linked, but loaded when it is needed
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash>=0.8)
if(ELASTIC_LIBRARY_ONLY)
  return()
endif()

find_package(OpenMP REQUIRED COMPONENTS C)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)
pkg_check_modules(JPEG REQUIRED IMPORTED_TARGET libjpeg)
pkg_check_modules(PNG REQUIRED IMPORTED_TARGET libpng>=1.6)
pkg_check_modules(WEBP REQUIRED IMPORTED_TARGET libwebp)
pkg_check_modules(TIFF REQUIRED IMPORTED_TARGET libtiff-4>=4.3)

# oneDNN's own CMake package demands a C++ compiler and the OpenCL headers; we need neither.
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
add_library(oneDNN UNKNOWN IMPORTED)
set_target_properties(oneDNN PROPERTIES IMPORTED_LOCATION "${DNNL_LIBRARY}"
                                        INTERFACE_INCLUDE_DIRECTORIES "${DNNL_INCLUDE_DIR}")
