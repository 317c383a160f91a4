add_library(dlrun_pmi STATIC key_space.cpp line.cpp)
target_link_libraries(dlrun_pmi PUBLIC dlrun_base)
