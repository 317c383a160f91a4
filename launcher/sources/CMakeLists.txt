add_library(dlrun_sources STATIC host_list.cpp host_name.cpp)
target_include_directories(dlrun_sources PUBLIC ${PROJECT_SOURCE_DIR}/launcher)
target_link_libraries(dlrun_sources PUBLIC dlrun_base PRIVATE dlrun_os)
