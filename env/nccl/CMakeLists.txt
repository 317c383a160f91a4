# This part of libdlrun sees no header of CUDA's or NCCL's: only a worker compiles include/dlrun/nccl.h.
dlrun_folder(${CMAKE_CURRENT_SOURCE_DIR} USES client EXCEPT c_nccl)
target_include_directories(dlrun_nccl PUBLIC include)

target_sources(libdlrun PRIVATE c_nccl.cpp)
target_link_libraries(libdlrun PRIVATE dlrun_nccl)
target_include_directories(libdlrun PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
install(DIRECTORY include/ TYPE INCLUDE)
