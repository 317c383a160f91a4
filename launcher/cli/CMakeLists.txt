add_library(dlrun_cli STATIC
  flag_search.cpp flags.cpp help.cpp host_choice.cpp job_spec.cpp output_options.cpp parse.cpp plan_json.cpp plan_view.cpp resolve.cpp
  gpu_choice.cpp live_nodes.cpp node_loads.cpp
  mpirun_flags.cpp setters.cpp srun_flags.cpp torchrun_dialect.cpp torchrun_flags.cpp)
target_link_libraries(dlrun_cli PUBLIC dlrun_root PRIVATE dlrun_slurm dlrun_sources nlohmann_json::nlohmann_json)
