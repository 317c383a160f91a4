# Workers for tests/e2e/test_libdlrun*.py, each in the oldest dialect that its header supports.
enable_language(C)
add_executable(c_worker c_worker.c c_calls.c c_process.c)
add_executable(cpp_worker cpp_worker.cpp)
add_executable(checkpoint_example ${PROJECT_SOURCE_DIR}/examples/checkpoint.c)
target_compile_definitions(c_worker PRIVATE _GNU_SOURCE)
foreach(worker c_worker cpp_worker checkpoint_example)
  target_link_libraries(${worker} PRIVATE dlrun::dlrun Threads::Threads)
  target_compile_options(${worker} PRIVATE -O0)
  set_target_properties(${worker} PROPERTIES
    C_STANDARD 99 C_EXTENSIONS OFF CXX_STANDARD 17 RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endforeach()
