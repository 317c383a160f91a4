target_sources(dlrun_agent PRIVATE
  attendance.cpp callers.cpp fences.cpp mpi.cpp pmi_server.cpp pmix_server.cpp settings.cpp)
target_link_libraries(dlrun_agent PRIVATE dlrun_pmi)

if(TARGET libpmix)
  add_executable(dlrun-pmix
    ../store/endpoints.cpp ../store/owners.cpp callers.cpp
    program/client.cpp program/door.cpp program/main.cpp program/parent.cpp program/registration.cpp program/server.cpp)
  target_include_directories(dlrun-pmix PRIVATE ${PROJECT_SOURCE_DIR}/launcher)
  target_link_libraries(dlrun-pmix PRIVATE dlrun_base dlrun_os libpmix)
  target_link_options(dlrun-pmix PRIVATE -static-libstdc++ -static-libgcc)
  set_target_properties(dlrun-pmix PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  add_dependencies(dlrun_agent dlrun-pmix)
  install(TARGETS dlrun-pmix)
endif()
