set(targets
  command_line.cpp env_files.cpp hosts.cpp node.cpp output.cpp patterns.cpp services.cpp symptoms.cpp target.cpp
  tools.cpp wire.cpp)
set(parsers dlrun_commands)

dlrun_unit_test(properties SOURCES properties_test.cpp ${targets} LIBRARIES ${parsers})
target_compile_definitions(properties_test PRIVATE DLRUN_REGRESSIONS="${CMAKE_CURRENT_SOURCE_DIR}/regressions")

if(NOT DLRUN_FUZZ)
  # Not built, but lint needs to know how to compile it.
  add_library(libfuzzer_main OBJECT EXCLUDE_FROM_ALL libfuzzer_main.cpp)
  target_link_libraries(libfuzzer_main PRIVATE dlrun_base)
  return()
endif()

add_executable(fuzz_parsers libfuzzer_main.cpp ${targets})
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
target_link_libraries(fuzz_parsers PRIVATE numeric_hosts ${parsers})
set_target_properties(fuzz_parsers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
