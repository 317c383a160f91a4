add_library(dlrun_slurm STATIC allocation.cpp job_info.cpp srun_command.cpp srun_environment.cpp user_options.cpp)
target_include_directories(dlrun_slurm PUBLIC ${PROJECT_SOURCE_DIR}/launcher)
target_link_libraries(dlrun_slurm PUBLIC dlrun_base dlrun_os PRIVATE dlrun_sources)

if(TARGET libslurm)
  add_executable(dlrun-slurm-info info_main.cpp)
  target_link_libraries(dlrun-slurm-info PRIVATE dlrun_base libslurm)
  target_link_options(dlrun-slurm-info PRIVATE -static-libstdc++ -static-libgcc)
  # Sites keep Slurm in places such as /opt/slurm, where the loader does not look.
  set_target_properties(dlrun-slurm-info PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS dlrun-slurm-info)
endif()
