# Workers for the tests of <dlrun/nccl.h>, in tests/nccl/ of the build. The doubles stand in for what needs a GPU.
enable_language(C)
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_compile_options(-O0)

add_library(driver_double SHARED driver_double.c ../gpu_driver/memory.cpp)
set_target_properties(driver_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver)

if(NOT DLRUN_HAVE_NCCL)
  file(REMOVE ${CMAKE_CURRENT_BINARY_DIR}/toolkit.txt)
  return()
endif()
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/toolkit.txt "${CUDA_NVCC}\n${NCCL_INCLUDE_DIR}\n${NCCL_LIBRARY}\n")
include_directories(SYSTEM ${CUDA_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)
link_libraries(dlrun::dlrun Threads::Threads)

add_library(nccl_worker OBJECT ${PROJECT_SOURCE_DIR}/tests/programs/nccl/worker.c)
foreach(part runtime_double init_double scalable_double collectives_double)
  add_library(nccl_${part} OBJECT ${part}.c)
endforeach()
set(example ${PROJECT_SOURCE_DIR}/examples/allreduce/allreduce.cu)
set_source_files_properties(${example} PROPERTIES LANGUAGE CXX)
add_library(nccl_example OBJECT ${example})

function(nccl_program name)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${ARGN})
  add_dependencies(nccl_programs ${name})
endfunction()

add_custom_target(nccl_programs DEPENDS driver_double)
set(doubles nccl_runtime_double nccl_init_double nccl_collectives_double)
nccl_program(worker_doubled nccl_worker ${doubles} nccl_scalable_double)
nccl_program(worker_without_scalable nccl_worker ${doubles})
nccl_program(worker_real_id nccl_worker nccl_runtime_double nccl_init_double nccl_scalable_double ${NCCL_LIBRARY})
nccl_program(worker_real_nccl nccl_worker nccl_runtime_double ${NCCL_LIBRARY})
nccl_program(allreduce_doubled nccl_example ${doubles})
# For ./dev test-gpu, which may find this build copied to a machine without a compiler.
nccl_program(allreduce nccl_example ${NCCL_LIBRARY} ${CUDA_RUNTIME_LIBRARY} ${CMAKE_DL_LIBS} rt)
