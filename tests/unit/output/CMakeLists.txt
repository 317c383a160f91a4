dlrun_unit_test(output LIBRARIES dlrun_output SOURCES
  checkpoints_test.cpp lease_test.cpp faults.cpp formats_test.cpp places_test.cpp publication_test.cpp rules_test.cpp)
target_compile_definitions(output_test PRIVATE DLRUN_SAMPLES="${PROJECT_SOURCE_DIR}/tests/samples")

# These system calls pass through faults.cpp.
foreach(call close flock fsync mkdir open rename renameat2 unlink unlinkat write)
  target_link_options(output_test PRIVATE -Wl,--wrap=${call})
endforeach()

if(DLRUN_SANITIZE)
  # For a log's folder, the sanitizers would call the wrapped mkdir before they are ready to run it.
  set_tests_properties(output PROPERTIES FAIL_REGULAR_EXPRESSION "Sanitizer|runtime error:"
    ENVIRONMENT "ASAN_OPTIONS=detect_leaks=1:log_path=stderr;UBSAN_OPTIONS=log_path=stderr")
endif()
