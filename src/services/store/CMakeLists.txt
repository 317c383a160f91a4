add_library(dlrun_store STATIC database.cpp fault.cpp replies.cpp requests.cpp)
target_link_libraries(dlrun_store PUBLIC dlrun_base)
