add_library(dlrun_queue STATIC jobs.cpp requeue.cpp tools.cpp)
target_link_libraries(dlrun_queue PUBLIC dlrun_slurm PRIVATE dlrun_sources)
