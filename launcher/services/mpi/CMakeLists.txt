target_sources(dlrun_agent PRIVATE pmi.cpp pmix.cpp)
