add_library(dlrun_root STATIC
  callbacks.cpp console.cpp control_server.cpp findings_json.cpp front.cpp handover.cpp head.cpp head_step.cpp
  job_views.cpp launcher.cpp nested.cpp report.cpp requeuer.cpp secrets.cpp station.cpp terminal_link.cpp)
target_link_libraries(dlrun_root PUBLIC dlrun_queue dlrun_transports PRIVATE dlrun_slurm nlohmann_json::nlohmann_json)
