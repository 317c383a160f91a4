add_library(dlrun_sources STATIC
  env_file.cpp filter.cpp host_collector.cpp host_entry.cpp host_list.cpp host_name.cpp hostfile.cpp
  lsf.cpp node_file.cpp pbs.cpp sge.cpp text_file.cpp)
target_include_directories(dlrun_sources PUBLIC ${PROJECT_SOURCE_DIR}/launcher)
target_link_libraries(dlrun_sources PUBLIC dlrun_base PRIVATE dlrun_os)
