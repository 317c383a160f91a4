add_executable(spawn_loop spawn_loop.cpp)
set_target_properties(spawn_loop PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
