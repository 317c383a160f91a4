dlrun_unit_test(pmi SOURCES key_space_test.cpp LIBRARIES dlrun_services)
