# This part of libdlrun sees no header of CUDA's or NCCL's: only a worker compiles include/dlrun/nccl.h.
add_library(dlrun_nccl STATIC bootstrap.cpp initialisation.cpp library.cpp reports.cpp settings.cpp)
target_include_directories(dlrun_nccl PUBLIC include)
target_link_libraries(dlrun_nccl PUBLIC dlrun_client)

target_sources(libdlrun PRIVATE c_nccl.cpp)
target_link_libraries(libdlrun PRIVATE dlrun_nccl)
target_include_directories(libdlrun PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
install(DIRECTORY include/ TYPE INCLUDE)
