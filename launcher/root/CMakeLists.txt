add_library(dlrun_root STATIC callbacks.cpp console.cpp front.cpp launcher.cpp nested.cpp report.cpp station.cpp)
target_link_libraries(dlrun_root PUBLIC dlrun_transports PRIVATE nlohmann_json::nlohmann_json)
