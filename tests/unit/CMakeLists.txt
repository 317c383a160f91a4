find_package(doctest REQUIRED)

add_library(numeric_hosts STATIC numeric_hosts.cpp)
target_link_options(numeric_hosts INTERFACE LINKER:--wrap=getaddrinfo LINKER:--undefined=__wrap_getaddrinfo)

add_library(dlrun_test_main OBJECT main.cpp)
target_link_libraries(dlrun_test_main PUBLIC doctest::doctest)
target_compile_options(dlrun_test_main PRIVATE -O0)
target_include_directories(dlrun_test_main PUBLIC .)
target_compile_definitions(dlrun_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS DOCTEST_CONFIG_USE_STD_HEADERS)

# An executable, since a precompiled header must be made with the flags of its users.
add_executable(test_headers EXCLUDE_FROM_ALL ${PROJECT_BINARY_DIR}/standard_headers.cpp)
target_link_libraries(test_headers PRIVATE dlrun_test_main Threads::Threads)
target_compile_options(test_headers PRIVATE -O0)
set_target_properties(test_headers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_precompile_headers(test_headers PRIVATE <doctest/doctest.h> <random>
  $<TARGET_PROPERTY:standard_headers,PRECOMPILE_HEADERS>)

add_custom_target(unit_tests)

# dlrun_unit_test(NAME [SOURCES file...] [LIBRARIES target...]) makes the program NAME_test. Without SOURCES, it is made
# of the .cpp files in the folder NAME here, and linked with the source folder of that name.
function(dlrun_unit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 TEST "" "" "SOURCES;LIBRARIES")
  if(NOT TEST_SOURCES)
    file(GLOB TEST_SOURCES CONFIGURE_DEPENDS ${name}/*.cpp)
    list(FILTER TEST_SOURCES EXCLUDE REGEX "/libslurm_test.cpp$")
    list(APPEND TEST_LIBRARIES dlrun_${name})
  endif()
  add_executable(${name}_test ${TEST_SOURCES})
  target_link_libraries(${name}_test PRIVATE dlrun_test_main numeric_hosts ${TEST_LIBRARIES})
  target_compile_options(${name}_test PRIVATE -O0)
  target_precompile_headers(${name}_test REUSE_FROM test_headers)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(unit_tests ${name}_test)
  # These two are too slow to run in full under the sanitizers.
  if(DLRUN_BUILD_UNIT_TESTS OR name MATCHES "^(sim|libslurm)$")
    add_test(NAME ${name} COMMAND ${name}_test)
  else()
    set_target_properties(${name}_test PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

foreach(folder agent audit base check container controller devices diagnosis head hosts net node os output plan recovery services slurm terminal variables)
  dlrun_unit_test(${folder})
endforeach()
dlrun_unit_test(record LIBRARIES dlrun_head nlohmann_json::nlohmann_json)
dlrun_unit_test(protocol LIBRARIES dlrun_net)
dlrun_unit_test(nccl LIBRARIES dlrun_coordinator)
if(TARGET libslurm AND NOT DLRUN_SANITIZE)
  dlrun_unit_test(libslurm SOURCES hosts/libslurm_test.cpp LIBRARIES dlrun_hosts libslurm)
endif()

target_include_directories(audit_test PRIVATE ${PROJECT_SOURCE_DIR}/env)
target_compile_definitions(agent_test PRIVATE DLRUN_PROGRAM="$<TARGET_FILE:dlrun>")
add_dependencies(agent_test dlrun)

target_compile_definitions(output_test PRIVATE DLRUN_SAMPLES="${PROJECT_SOURCE_DIR}/tests/samples")
# These system calls pass through output/faults.cpp.
foreach(call close flock fsync mkdir open rename renameat2 unlink unlinkat write)
  target_link_options(output_test PRIVATE -Wl,--wrap=${call})
endforeach()
if(DLRUN_SANITIZE)
  # For a log's folder, the sanitizers would call the wrapped mkdir before they are ready to run it.
  set_tests_properties(output PROPERTIES FAIL_REGULAR_EXPRESSION "Sanitizer|runtime error:"
    ENVIRONMENT "ASAN_OPTIONS=detect_leaks=1:log_path=stderr;UBSAN_OPTIONS=log_path=stderr")
endif()
