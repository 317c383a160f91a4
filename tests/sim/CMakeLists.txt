dlrun_unit_test(sim SOURCES controller_test.cpp LIBRARIES dlrun_job)
