add_executable(dlrun-out
  arguments.cpp child.cpp gc.cpp inspect.cpp inspection.cpp job_commands.cpp main.cpp printing.cpp)
target_link_libraries(dlrun-out PRIVATE dlrun_client)
target_link_options(dlrun-out PRIVATE -static-libstdc++ -static-libgcc)
install(TARGETS dlrun-out)
install(FILES ${PROJECT_SOURCE_DIR}/man/dlrun-out.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
