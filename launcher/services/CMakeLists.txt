target_sources(dlrun_agent PRIVATE services.cpp)
add_subdirectory(store)
add_subdirectory(mpi)
add_subdirectory(frameworks)
