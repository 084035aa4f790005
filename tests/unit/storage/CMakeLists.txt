add_library(storage_fixture STATIC fixture.c)
target_link_libraries(storage_fixture PUBLIC test_support el_core_save)

foreach(name catalog checkpoint ckpt layout lmdb_version store writing)
  unit_test(${name} storage_fixture)
endforeach()
threaded_tests(store)
target_link_options(test_lmdb_version PRIVATE LINKER:--wrap=mdb_version)

unit_test(fit el_source)
target_compile_definitions(test_fit PRIVATE SAMPLES="${PROJECT_SOURCE_DIR}/tests/data/pytorch")

add_dependencies(test_ckpt elastic-ckpt)
target_compile_definitions(test_ckpt PRIVATE ELASTIC_CKPT="$<TARGET_FILE:elastic-ckpt>")
