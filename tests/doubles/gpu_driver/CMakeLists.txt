add_library(dlrun_nvml_double SHARED nvml.cpp script.cpp)
add_library(dlrun_cuda_double SHARED cuda.cpp memory.cpp script.cpp)
set_target_properties(dlrun_nvml_double PROPERTIES OUTPUT_NAME nvidia-ml)
set_target_properties(dlrun_cuda_double PROPERTIES OUTPUT_NAME cuda)
set_target_properties(dlrun_nvml_double dlrun_cuda_double PROPERTIES
  SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# In a folder of its own, since it would hide the real one from other tests.
add_library(dlrun_nccl_double SHARED nccl.cpp script.cpp)
set_target_properties(dlrun_nccl_double PROPERTIES
  OUTPUT_NAME nccl SOVERSION 2 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/nccl)
