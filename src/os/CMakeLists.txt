add_library(dlrun_os STATIC descriptor.cpp paths.cpp spawn.cpp)
target_link_libraries(dlrun_os PUBLIC dlrun_base PRIVATE libuv)
