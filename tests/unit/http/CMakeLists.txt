dlrun_unit_test(http SOURCES http_test.cpp LIBRARIES dlrun_services)
