add_executable(recorder recorder.c)
target_link_libraries(recorder PRIVATE el_app)
target_link_options(recorder PRIVATE LINKER:--wrap=el_model_create,--wrap=el_executor_train)
set_target_properties(recorder PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
