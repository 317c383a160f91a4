dlrun_unit_test(sim SOURCES archive_test.cpp calls_test.cpp cluster.cpp controller_test.cpp LIBRARIES dlrun_job)
