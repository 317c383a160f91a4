add_library(dlrun_job STATIC
  actions.cpp attempt.cpp combiner.cpp controller.cpp inquest.cpp inspections.cpp line_mixer.cpp lineup.cpp
  network_search.cpp outcome.cpp packed_world.cpp pool.cpp python_installation.cpp replacements.cpp
  reservation.cpp restarts.cpp signal_waves.cpp spares.cpp stacks.cpp stop_sequence.cpp symptoms.cpp vigil.cpp)
target_link_libraries(dlrun_job PUBLIC dlrun_audit dlrun_coordinator)
dlrun_optimise_for_speed(line_mixer.cpp)  # -Os copies with `rep movsb`, which is slow for a short line.

add_library(dlrun_messages STATIC messages.cpp)
target_link_libraries(dlrun_messages PUBLIC dlrun_plan dlrun_output_rules)
