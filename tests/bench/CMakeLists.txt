add_executable(spawn_loop spawn_loop.cpp)
add_executable(coordination coordination.cpp)
target_link_libraries(coordination PRIVATE dlrun::dlrun)
set_target_properties(spawn_loop coordination PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
