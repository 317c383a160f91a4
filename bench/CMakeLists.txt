enable_language(C)
add_executable(spawn_loop programs/spawn_loop.cpp)
add_executable(store_rush programs/store_rush.cpp)
add_executable(coordination programs/coordination.cpp)
target_link_libraries(coordination PRIVATE dlrun::dlrun)
add_executable(open_loop programs/open_loop.c)
target_link_libraries(open_loop PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(spawn_loop store_rush coordination open_loop
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
