target_sources(dlrun_agent PRIVATE acceptor.cpp admission.cpp census.cpp endpoints.cpp owners.cpp refusals.cpp server.cpp store.cpp strays.cpp)
target_link_libraries(dlrun_agent PUBLIC dlrun_store)
