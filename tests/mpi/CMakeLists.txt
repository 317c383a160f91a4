add_executable(outer_task outer_task.cpp)
target_link_libraries(outer_task PRIVATE dlrun_agent)
set_target_properties(outer_task PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)  # Beside dlrun-pmix.
