dlrun_unit_test(store SOURCES census_test.cpp database_test.cpp LIBRARIES dlrun_agent)
