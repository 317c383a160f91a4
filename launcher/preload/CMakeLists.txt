add_library(dlrun_preload STATIC blank.cpp preloader.cpp python_command.cpp traits.cpp warm_parent.cpp)
target_include_directories(dlrun_preload PUBLIC ${PROJECT_SOURCE_DIR}/launcher)
target_link_libraries(dlrun_preload PUBLIC dlrun_wire)
