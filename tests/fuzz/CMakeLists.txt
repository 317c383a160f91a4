set(targets
  command_line.cpp env_files.cpp hosts.cpp node.cpp output.cpp patterns.cpp services.cpp symptoms.cpp target.cpp wire.cpp)

dlrun_unit_test(properties SOURCES properties_test.cpp ${targets} LIBRARIES dlrun_cli dlrun_pmi)
target_compile_definitions(properties_test PRIVATE DLRUN_REGRESSIONS="${CMAKE_CURRENT_SOURCE_DIR}/regressions")

if(NOT DLRUN_FUZZ)
  # Not built, but lint needs to know how to compile it.
  add_library(libfuzzer_main OBJECT EXCLUDE_FROM_ALL libfuzzer_main.cpp)
  target_link_libraries(libfuzzer_main PRIVATE dlrun_base)
  return()
endif()

# The parsers and what they call, rather than the libraries that hold them, which are most of dlrun.
set(parsers
  env/variables/torchrun_logs.cpp launcher/agent/python_lines.cpp
  launcher/cli/flag*.cpp launcher/cli/*_flags.cpp launcher/cli/parse.cpp launcher/cli/setters.cpp
  launcher/cli/torchrun_dialect.cpp launcher/slurm/allocation.cpp launcher/sources/*.cpp
  launcher/transports/carrier.cpp launcher/transports/remote_command.cpp
  src/audit/globs.cpp src/audit/volumes.cpp src/base/*.cpp src/devices/masks.cpp
  src/job/messages.cpp src/job/packed_world.cpp src/job/symptoms.cpp src/os/descriptor.cpp src/os/paths.cpp
  src/output/*coding.cpp src/output/names.cpp src/output/retention.cpp src/plan/network.cpp src/plan/rank_set.cpp
  src/services/*/*.cpp src/wire/announcement.cpp src/wire/channel.cpp src/wire/codec.cpp src/wire/secret.cpp)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB parsers CONFIGURE_DEPENDS ${parsers})

add_executable(fuzz_parsers libfuzzer_main.cpp ${targets} ${parsers})
target_include_directories(fuzz_parsers PRIVATE $<TARGET_PROPERTY:dlrun_cli,INCLUDE_DIRECTORIES>)
target_compile_definitions(fuzz_parsers PRIVATE $<TARGET_PROPERTY:dlrun_cli,COMPILE_DEFINITIONS> _GLIBCXX_ASSERTIONS)
target_precompile_headers(fuzz_parsers PRIVATE $<TARGET_PROPERTY:standard_headers,PRECOMPILE_HEADERS>)
target_compile_options(fuzz_parsers
  PRIVATE -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -fvisibility=default)
# Lets the linker drop the functions that no target reaches, and with them what they would need.
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer,address,undefined LINKER:-z,start-stop-gc)
target_link_libraries(fuzz_parsers PRIVATE libsodium)
set_target_properties(fuzz_parsers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
