add_library(dlrun_devices STATIC gpus.cpp)
target_link_libraries(dlrun_devices PUBLIC dlrun_os)
