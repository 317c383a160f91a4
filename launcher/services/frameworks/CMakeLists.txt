target_sources(dlrun_agent PRIVATE horovod_rendezvous.cpp slurm_commands.cpp tf_config.cpp)
target_link_libraries(dlrun_agent PUBLIC dlrun_http)
