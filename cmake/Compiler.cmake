set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_definitions(_GNU_SOURCE ELASTIC_VERSION="${PROJECT_VERSION}")
set(c_options -g -Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes -Wvla
              -Werror=implicit-function-declaration)
# A fused multiply-add rounds once instead of twice, so our own loops would give different bits
# with different instruction sets.
list(APPEND c_options -ffp-contract=off)

if(ELASTIC_WERROR)
  list(APPEND c_options -Werror)
endif()
if(ELASTIC_SANITIZE)
  # Tracking variables for a debugger takes GCC many minutes in the instrumented Winograd tiles.
  list(APPEND c_options -O1 -g1 -fsanitize=${ELASTIC_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ELASTIC_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_options}>")
