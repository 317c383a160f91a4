add_library(dlrun_transports STATIC
  broadcast.cpp carrier.cpp carrier_process.cpp diagnosis.cpp fleet.cpp outpost.cpp outpost_link.cpp
  parcel.cpp remote_command.cpp ssh.cpp)
target_link_libraries(dlrun_transports PUBLIC dlrun_agent PRIVATE dlrun_slurm dlrun_sources libsodium)
