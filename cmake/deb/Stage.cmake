# CPack runs this on the staged installation. It adds what Debian expects and CPack does not do.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()

set(here "${CMAKE_CURRENT_LIST_DIR}")
set(root "${CPACK_TEMPORARY_DIRECTORY}")
set(scratch "${CPACK_TOPLEVEL_DIRECTORY}/scratch")
set(doc "${root}/usr/share/doc/elastic-train")
find_program(shlibdeps dpkg-shlibdeps)
if(NOT shlibdeps)
  message(FATAL_ERROR "Making the package needs dpkg-shlibdeps, from dpkg-dev")
endif()

function(must_run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${scratch}" COMMAND_ERROR_IS_FATAL ANY
                  OUTPUT_VARIABLE output OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(output "${output}" PARENT_SCOPE)
endfunction()

# A package's maintainer is whoever builds it, who says so as for Debian's own tools.
function(name_maintainer)
  set(name "Local build")
  set(address "root@localhost")
  if(NOT "$ENV{DEBFULLNAME}" STREQUAL "")
    set(name "$ENV{DEBFULLNAME}")
  endif()
  if(NOT "$ENV{DEBEMAIL}" STREQUAL "")
    set(address "$ENV{DEBEMAIL}")
  endif()
  if(NOT address MATCHES "<")
    set(address "${name} <${address}>")
  endif()
  set(CPACK_DEBIAN_PACKAGE_MAINTAINER "${address}" PARENT_SCOPE)
endfunction()

# CPack's own search would take in the CUDA modules, and make NVIDIA's libraries a condition of
# installing. They are loaded only for a GPU, and need nothing else that libelastic does not.
function(find_dependencies)
  file(GLOB programs "${root}/usr/bin/*")
  set(libraries "${root}/usr/${CPACK_ELASTIC_LIBDIR}")
  file(WRITE "${scratch}/debian/control" "Source: elastic-train\n")
  # With this, it knows the top of the package, and so what $ORIGIN is and which library is ours.
  file(COPY "${scratch}/shlibs" DESTINATION "${root}/DEBIAN")
  must_run("${shlibdeps}" -O -xelastic-train "-S${root}" "-l${libraries}" ${programs}
           "${libraries}/libelastic.so.${CPACK_PACKAGE_VERSION}")
  file(REMOVE_RECURSE "${root}/DEBIAN")
  string(REPLACE "shlibs:Depends=" "" output "${output}")
  # It cannot see a library that is loaded only when it is needed.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "${output}, libarchive13 | libarchive13t64" PARENT_SCOPE)
endfunction()

function(stage_documents)
  file(REMOVE "${doc}/LICENSE")
  file(CREATE_LINK ../../common-licenses/Apache-2.0 "${doc}/LICENSE" SYMBOLIC)
  file(CREATE_LINK ../../elastic-train/examples "${doc}/examples" SYMBOLIC)
  file(COPY "${here}/copyright" DESTINATION "${doc}")
  string(TIMESTAMP date "%a, %d %b %Y %H:%M:%S +0000" UTC) # or SOURCE_DATE_EPOCH
  configure_file("${here}/changelog.in" "${doc}/changelog" @ONLY)
  file(GLOB pages "${root}/usr/share/man/man1/*")
  must_run(gzip --best --no-name "${doc}/changelog" ${pages})
endfunction()

function(stage_python)
  set(packages "${root}/usr/lib/python3/dist-packages")
  file(MAKE_DIRECTORY "${packages}")
  file(CREATE_LINK ../../../share/elastic-train/python/elastic_train "${packages}/elastic_train"
       SYMBOLIC)
endfunction()

# Only here, as the unit names /usr/bin and /etc.
function(stage_service)
  set(source "${CPACK_ELASTIC_SOURCE_DIR}/deploy/systemd")
  file(COPY "${source}/elastic-train.service" DESTINATION "${root}/usr/lib/systemd/system")
  configure_file("${source}/elastic-train.default" "${root}/etc/default/elastic-train" COPYONLY)
endfunction()

file(REMOVE_RECURSE "${scratch}")
file(WRITE "${scratch}/shlibs" "libelastic 0 elastic-train (>= ${CPACK_PACKAGE_VERSION})\n")
name_maintainer()
find_dependencies()
stage_documents()
stage_python()
stage_service()
configure_file("${here}/lintian-overrides" "${root}/usr/share/lintian/overrides/elastic-train"
               COPYONLY)
must_run(chmod -R u=rwX,go=rX "${root}") # whatever the builder's umask
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA "${scratch}/shlibs" "${here}/conffiles" "${here}/triggers"
                                       "${here}/postinst" "${here}/prerm" "${here}/postrm")
