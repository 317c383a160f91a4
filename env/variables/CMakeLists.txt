add_library(dlrun_variables STATIC
  devices.cpp forwarding.cpp limits.cpp nesting.cpp network.cpp peers.cpp placeholders.cpp ranks.cpp slurm.cpp
  torchrun.cpp torchrun_logs.cpp)
target_include_directories(dlrun_variables PUBLIC ${PROJECT_SOURCE_DIR}/env)
target_link_libraries(dlrun_variables PUBLIC dlrun_job dlrun_devices)
