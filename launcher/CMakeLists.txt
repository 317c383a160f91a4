set(json nlohmann_json::nlohmann_json)

dlrun_folder(hosts USES os)
dlrun_folder(slurm USES hosts EXCEPT info_main)
dlrun_folder(outer USES devices net services slurm)
dlrun_folder(machine USES net output variables write_guard)
dlrun_folder(workers USES diagnosis machine node)
dlrun_folder(admission USES workers)
dlrun_folder(sync USES workers)
dlrun_folder(container USES sync)

# No feature can include another, and the agent includes none.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS features/list.inc)
file(STRINGS features/list.inc features REGEX "^[A-Z_]+\\(")
list(TRANSFORM features REPLACE "^[A-Z_]+\\(([^)]*)\\).*" "\\1")
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/features features/*)
list(REMOVE_ITEM folders list.inc ${features})
foreach(folder IN LISTS folders)
  message(SEND_ERROR "launcher/features/${folder} is not in the list. Add FEATURE(${folder}) to launcher/features/list.inc.")
endforeach()
foreach(feature IN LISTS features)
  dlrun_folder(features/${feature} USES admission audit recovery services sync EXCEPT "program/[a-z]+")
endforeach()
target_link_libraries(dlrun_features_nccl_ras PRIVATE ${json})
list(TRANSFORM features PREPEND dlrun_features_)

dlrun_folder(launch USES controller net variables)
dlrun_folder(terminal USES launch)
dlrun_folder(record USES output LINKS ${json})
dlrun_folder(ctl USES devices record slurm terminal LINKS ${json} EXCEPT main)
target_include_directories(dlrun_ctl SYSTEM PRIVATE ${CURSES_INCLUDE_DIR} ${LIBXML2_INCLUDE_DIR})
dlrun_folder(agent USES ctl sync LINKS ${features})
dlrun_folder(cli USES container launch outer sync LINKS ${json})
dlrun_folder(bootstrap USES agent container launch slurm LINKS libsodium)
dlrun_folder(head USES bootstrap ctl LINKS ${json})
dlrun_folder(rendezvous USES head outer LINKS ${json})
dlrun_folder(check USES features_check hosts launch LINKS ${json})
dlrun_folder(commands USES check cli features_gpu_watch rendezvous terminal LINKS ${json})

# -Os copies with `rep movsb`, which is slow for a short line or name.
foreach(file terminal/line_mixer sync/copy sync/entries sync/selection sync/source sync/store)
  dlrun_optimise_for_speed(${file}.cpp)
endforeach()
file(RELATIVE_PATH libraries_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH data_from_programs ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_PREFIX}/share/dlrun)
set_property(SOURCE machine/installation.cpp PROPERTY COMPILE_DEFINITIONS
  DLRUN_LIBRARIES_FROM_PROGRAMS="${libraries_from_programs}" DLRUN_DATA_FROM_PROGRAMS="${data_from_programs}")

dlrun_program(dlrun main.cpp LINKS dlrun_commands)
# Full RELRO, since dlrun reads from the network.
target_link_options(dlrun PRIVATE -Wl,-z,now -Wl,-z,relro)

# What its workers use.
add_dependencies(dlrun dlrun-out dlrun_guard dlrun_hooks_library dlrun_hooks_python dlrun_preload_hook
  dlrun_preload_python dlrun_python)

dlrun_program(dlrun-ctl ctl/main.cpp LINKS dlrun_ctl CLI11::CLI11)
install(FILES ${PROJECT_SOURCE_DIR}/man/dlrun-ctl.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

# Sites keep Slurm and PMIx in places such as /opt/slurm, where the loader does not look.
if(TARGET libslurm)
  dlrun_program(dlrun-slurm-info slurm/info_main.cpp LINKS dlrun_base libslurm)
  set_target_properties(dlrun-slurm-info PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()
if(TARGET libpmix)
  file(GLOB sources CONFIGURE_DEPENDS features/mpi/program/*.cpp)
  # It loads libpmix itself. The target gives it only the headers, and the folder to look in.
  dlrun_program(dlrun-pmix ${sources} LINKS dlrun_features_mpi libpmix ${CMAKE_DL_LIBS})
  set_target_properties(dlrun-pmix PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(dlrun dlrun-pmix)
endif()
