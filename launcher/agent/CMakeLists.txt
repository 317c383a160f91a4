add_library(dlrun_agent STATIC
  agent.cpp branches.cpp chore_runner.cpp clients.cpp entry.cpp examiner.cpp inspector.cpp last_words.cpp
  machine_probe.cpp node.cpp node_start.cpp preparation.cpp rank_files.cpp rank_input.cpp
  data_loaders.cpp scratch.cpp uplink.cpp user_signals.cpp worker_output.cpp workers.cpp
  gpu_claims.cpp library_network.cpp output_filters.cpp python_environment.cpp python_probe.cpp revalidation.cpp
  guard_setup.cpp installation.cpp preload_setup.cpp private_folders.cpp sent_copy.cpp write_guard.cpp
  process_image.cpp python_layout.cpp python_lines.cpp python_stack.cpp stack_round.cpp stack_search.cpp stack_tools.cpp)
target_include_directories(dlrun_agent PUBLIC ${PROJECT_SOURCE_DIR}/launcher)
file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH data_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_PREFIX}/share/dlrun)
set_property(SOURCE installation.cpp PROPERTY COMPILE_DEFINITIONS
  DLRUN_LIBRARIES_FROM_PROGRAMS="${libraries_from_programs}" DLRUN_DATA_FROM_PROGRAMS="${data_from_programs}")
target_link_libraries(dlrun_agent PUBLIC dlrun_output dlrun_preload dlrun_variables dlrun_wire)
