add_library(dlrun_job STATIC controller.cpp line_mixer.cpp network_search.cpp outcome.cpp stop_sequence.cpp)
target_link_libraries(dlrun_job PUBLIC dlrun_coordinator)

add_library(dlrun_messages STATIC messages.cpp)
target_link_libraries(dlrun_messages PUBLIC dlrun_plan dlrun_output_rules)
