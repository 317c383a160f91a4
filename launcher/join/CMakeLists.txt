target_sources(dlrun_cli PRIVATE
  approach.cpp arrival.cpp command_line.cpp deputy.cpp entry.cpp hosting.cpp join_choice.cpp lobby.cpp munge.cpp
  outer.cpp outer_exchange.cpp roster.cpp sagemaker.cpp)
target_link_libraries(dlrun_cli PRIVATE dlrun_pmi)
