set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

# One search path serves the build folder and an installation. If CMake had to rewrite it on
# installing, it would pad the first with empty entries, which stand for the current folder.
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set(CMAKE_INSTALL_RPATH "$ORIGIN/${bin_to_lib}" "$ORIGIN/../lib")
list(REMOVE_DUPLICATES CMAKE_INSTALL_RPATH)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# elastic_module(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]): the current folder as a library.
#
# Headers are included by their path from the top, as in "common/base/error.h", yet the top is never an
# include directory. Each module exports a tree that holds only a link to its own folder, so
# including a module that you do not depend on fails to compile.
function(elastic_module name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
  set(root "${PROJECT_BINARY_DIR}/include/${name}")
  get_filename_component(parent "${root}/${folder}" DIRECTORY)
  file(MAKE_DIRECTORY "${parent}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${root}/${folder}" SYMBOLIC)

  add_library(${name} STATIC ${arg_SOURCES})
  target_include_directories(${name} PUBLIC "${root}")
  target_link_libraries(${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# elastic_printed(PROGRAM OPTION FILE DESTINATION): installs what the program prints for --OPTION.
function(elastic_printed program option file destination)
  set(path "${PROJECT_BINARY_DIR}/${option}/${file}")
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/${option}")
  add_custom_command(OUTPUT "${path}" COMMAND ${program} --${option} > "${path}" DEPENDS ${program})
  add_custom_target(${program}-${option} ALL DEPENDS "${path}")
  install(FILES "${path}" DESTINATION "${destination}")
endfunction()

# elastic_program(NAME MODULE): main.c as an installed program, with its man page and completion.
function(elastic_program name module)
  add_executable(${name} main.c)
  target_link_libraries(${name} PRIVATE ${module})
  install(TARGETS ${name})
  elastic_printed(${name} man ${name}.1 "${CMAKE_INSTALL_MANDIR}/man1")
  elastic_printed(${name} bash-completion ${name}
                  "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
endfunction()

# elastic_loadable(NAME FOLDER LIBRARY [DEPENDENCY...]): FOLDER/NAME.so, for common/base/module.h to
# load. LIBRARY holds its EL_EXPORT_MODULE. The target is called NAME in the library folder, and
# otherwise has its folder's name in front.
set(ELASTIC_MODULE_FOLDER "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/elastic-train")
function(elastic_loadable name folder)
  set(target ${name})
  if(NOT folder STREQUAL ELASTIC_MODULE_FOLDER)
    get_filename_component(prefix "${folder}" NAME)
    set(target ${prefix}-${name})
  endif()
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.c" CONTENT "typedef int empty;\n")
  add_library(${target} MODULE "${PROJECT_BINARY_DIR}/empty.c")
  target_link_libraries(${target} PRIVATE ${ARGN})
  # CMake puts LIBRARY's own dependencies last, after the shared libraries that they call.
  target_link_options(${target} PRIVATE LINKER:--undefined=el_module LINKER:--no-undefined
                                        LINKER:--no-as-needed)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name} LINKER_LANGUAGE C
                                             LIBRARY_OUTPUT_DIRECTORY "${folder}")
  if(target STREQUAL name)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH "${ELASTIC_NVIDIA_FOLDERS}")
    install(TARGETS ${name} LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}/elastic-train")
  endif()
endfunction()
