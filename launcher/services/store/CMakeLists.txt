target_sources(dlrun_agent PRIVATE store.cpp)
