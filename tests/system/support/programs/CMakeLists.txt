# The agent starts the elastic-train that lies beside it. Beside this copy lies the toy worker.
set(toy_bin "${PROJECT_BINARY_DIR}/tests/toy")
add_executable(toy_worker toy_worker.c toy_layers.c toy_memory.c)
target_link_libraries(toy_worker PRIVATE elastic el_backend)
add_executable(toy_agent "${PROJECT_SOURCE_DIR}/agent/main.c")
target_link_libraries(toy_agent PRIVATE el_agent)
set_target_properties(toy_worker PROPERTIES OUTPUT_NAME elastic-train)
set_target_properties(toy_agent PROPERTIES OUTPUT_NAME elastic-agent)
set_target_properties(toy_worker toy_agent PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${toy_bin}")

add_executable(logits logits.c)
target_link_libraries(logits PRIVATE el_app el_backend_cpu el_source)
set_target_properties(logits PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

add_executable(samples samples.c)
target_link_libraries(samples PRIVATE el_job_file)
set_target_properties(samples PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

add_library(driver_stand_in MODULE driver_stand_in.c)
set_target_properties(driver_stand_in PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
