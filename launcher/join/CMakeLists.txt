target_sources(dlrun_cli PRIVATE
  approach.cpp arrival.cpp deputy.cpp entry.cpp hosting.cpp join_choice.cpp lobby.cpp outer.cpp roster.cpp)
