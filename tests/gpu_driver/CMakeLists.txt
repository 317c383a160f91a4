add_library(dlrun_nvml_double SHARED nvml.cpp script.cpp)
add_library(dlrun_cuda_double SHARED cuda.cpp script.cpp)
set_target_properties(dlrun_nvml_double PROPERTIES OUTPUT_NAME nvidia-ml)
set_target_properties(dlrun_cuda_double PROPERTIES OUTPUT_NAME cuda)
set_target_properties(dlrun_nvml_double dlrun_cuda_double PROPERTIES
  SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
