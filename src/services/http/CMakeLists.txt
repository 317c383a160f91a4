add_library(dlrun_http STATIC request.cpp scopes.cpp)
target_link_libraries(dlrun_http PUBLIC dlrun_base)
