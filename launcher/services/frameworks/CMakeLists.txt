target_sources(dlrun_agent PRIVATE horovod_rendezvous.cpp tf_config.cpp)
