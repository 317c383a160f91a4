add_library(dlrun_plan STATIC binding.cpp core_shares.cpp network.cpp placement.cpp rank_set.cpp tree.cpp)
target_link_libraries(dlrun_plan PUBLIC dlrun_base)
