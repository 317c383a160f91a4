add_subdirectory(sources)
add_subdirectory(slurm)
add_subdirectory(queue)
add_subdirectory(preload)
add_subdirectory(agent)
add_subdirectory(services)
add_subdirectory(transports)
add_subdirectory(root)
add_subdirectory(cli)
add_subdirectory(join)
add_subdirectory(ctl)

add_executable(dlrun main.cpp)
target_link_libraries(dlrun PRIVATE dlrun_cli dlrun_slurm)
# Loading libstdc++ would cost each of dlrun's processes a megabyte and the launch a millisecond.
target_link_options(dlrun PRIVATE -static-libstdc++ -static-libgcc)
# Binding once, before the forks, keeps the dynamic linker and the symbol tables out of the other three processes.
target_link_options(dlrun PRIVATE -Wl,-z,now -Wl,-z,relro)
install(TARGETS dlrun)
