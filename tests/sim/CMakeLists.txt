add_library(large_job_model STATIC large_job.cpp root.cpp)
target_link_libraries(large_job_model PUBLIC dlrun_head dlrun_terminal)
add_executable(large_job large_job_main.cpp)
target_link_libraries(large_job PRIVATE large_job_model)
set_target_properties(large_job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

dlrun_unit_test(sim LIBRARIES large_job_model SOURCES
  archive_test.cpp calls_test.cpp cluster.cpp head.cpp machine.cpp network.cpp controller_test.cpp crowd_test.cpp
  large_job_test.cpp passage_test.cpp succession_test.cpp)
