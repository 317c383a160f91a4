add_library(dlrun_root STATIC console.cpp front.cpp launcher.cpp nested.cpp station.cpp)
target_link_libraries(dlrun_root PUBLIC dlrun_transports)
