find_package(doctest REQUIRED)

add_library(numeric_hosts STATIC numeric_hosts.cpp)
target_link_options(numeric_hosts INTERFACE LINKER:--wrap=getaddrinfo LINKER:--undefined=__wrap_getaddrinfo)

add_library(dlrun_test_main OBJECT main.cpp)
target_link_libraries(dlrun_test_main PUBLIC doctest::doctest)
target_compile_options(dlrun_test_main PRIVATE -O0)
target_include_directories(dlrun_test_main PUBLIC .)
target_compile_definitions(dlrun_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS DOCTEST_CONFIG_USE_STD_HEADERS)

# An executable, since a precompiled header must be made with the flags of its users.
add_executable(test_headers ${PROJECT_BINARY_DIR}/standard_headers.cpp)
target_link_libraries(test_headers PRIVATE dlrun_test_main Threads::Threads)
target_compile_options(test_headers PRIVATE -O0)
set_target_properties(test_headers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_precompile_headers(test_headers PRIVATE <doctest/doctest.h> <random>
  $<TARGET_PROPERTY:standard_headers,PRECOMPILE_HEADERS>)

# dlrun_unit_test(NAME SOURCES file... LIBRARIES target...)
function(dlrun_unit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 TEST "" "" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${TEST_SOURCES})
  target_link_libraries(${name}_test PRIVATE dlrun_test_main numeric_hosts ${TEST_LIBRARIES})
  target_compile_options(${name}_test PRIVATE -O0)
  target_precompile_headers(${name}_test REUSE_FROM test_headers)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

dlrun_unit_test(base SOURCES base/fields_test.cpp base/text_test.cpp base/time_test.cpp LIBRARIES dlrun_base)
dlrun_unit_test(sources LIBRARIES dlrun_hosts dlrun_os $<TARGET_NAME_IF_EXISTS:libslurm> SOURCES
  sources/env_file_test.cpp sources/filter_test.cpp sources/host_list_test.cpp sources/hostfile_test.cpp
  sources/schedulers_test.cpp sources/text_file_test.cpp)
if(TARGET libslurm AND NOT DLRUN_SANITIZE)
  target_sources(sources_test PRIVATE sources/libslurm_test.cpp)
endif()
dlrun_unit_test(slurm SOURCES slurm/allocation_test.cpp slurm/job_info_test.cpp slurm/srun_command_test.cpp LIBRARIES dlrun_slurm)
dlrun_unit_test(engine LIBRARIES dlrun_head SOURCES
  devices/drivers_test.cpp devices/masks_test.cpp
  job/line_mixer_test.cpp job/lineup_test.cpp job/network_search_test.cpp job/stop_sequence_test.cpp job/symptoms_test.cpp
  plan/binding_test.cpp plan/network_test.cpp plan/placement_test.cpp plan/tree_test.cpp
  job/python_installation_test.cpp job/reservation_test.cpp variables/limits_test.cpp variables/network_test.cpp variables/variables_test.cpp
  wire/channel_test.cpp wire/codec_test.cpp)
dlrun_unit_test(audit SOURCES audit/audit_test.cpp audit/paths_test.cpp LIBRARIES dlrun_audit)
target_include_directories(audit_test PRIVATE ${PROJECT_SOURCE_DIR}/env)
dlrun_unit_test(nccl SOURCES nccl/reports_test.cpp LIBRARIES dlrun_nccl dlrun_coordinator)
dlrun_unit_test(agent SOURCES agent/joined_test.cpp agent/python_command_test.cpp LIBRARIES dlrun_agent)
target_compile_definitions(agent_test PRIVATE DLRUN_PROGRAM="$<TARGET_FILE:dlrun>")
add_dependencies(agent_test dlrun)
dlrun_unit_test(check SOURCES check/checkup_test.cpp LIBRARIES dlrun_check)
add_subdirectory(output)
add_subdirectory(store)
add_subdirectory(pmi)
add_subdirectory(http)
