add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(fuzz)

# Programs that the pytest suites start as workers.
add_subdirectory(programs/client)
add_subdirectory(programs/mpi)
add_subdirectory(programs/write_guard)

# Stand-ins for what a test machine lacks or cannot make fail. Each is built into a folder of its own, tests/NAME.
foreach(double faulty_fs gpu_driver nccl)
  add_subdirectory(doubles/${double} ${double})
endforeach()
foreach(library call_gate skewed_clock)
  add_library(${library} MODULE doubles/${library}.cpp)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
set_target_properties(call_gate PROPERTIES CXX_VISIBILITY_PRESET default)
