add_library(dlrun_check STATIC
  checker.cpp checklist.cpp checklist_json.cpp checkup.cpp checkup_together.cpp judgement.cpp
  node_all_reduce.cpp node_devices.cpp node_files.cpp node_network.cpp node_tests.cpp)
target_link_libraries(dlrun_check PUBLIC dlrun_cli PRIVATE dlrun_sources nlohmann_json::nlohmann_json)
