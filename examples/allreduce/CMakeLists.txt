# cmake -B build -DCMAKE_PREFIX_PATH="DLRUN_PREFIX;NCCL_PREFIX" && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(allreduce LANGUAGES CUDA)

find_package(dlrun REQUIRED)

# NCCL has no CMake package in most releases. It is often installed inside the toolkit.
get_filename_component(toolkit "${CMAKE_CUDA_COMPILER}/../.." ABSOLUTE)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ENV NCCL_HOME "${toolkit}" PATH_SUFFIXES include REQUIRED)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ENV NCCL_HOME "${toolkit}" PATH_SUFFIXES lib lib64 REQUIRED)
message(STATUS "NCCL: ${NCCL_LIBRARY}")

add_executable(allreduce allreduce.cu)
target_compile_features(allreduce PRIVATE cuda_std_17)
target_include_directories(allreduce PRIVATE "${NCCL_INCLUDE_DIR}")
target_link_libraries(allreduce PRIVATE dlrun::dlrun "${NCCL_LIBRARY}")
