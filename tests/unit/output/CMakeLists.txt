dlrun_unit_test(output LIBRARIES dlrun_output SOURCES
  checkpoints_test.cpp claim_test.cpp faults.cpp formats_test.cpp places_test.cpp publication_test.cpp rules_test.cpp)
target_compile_definitions(output_test PRIVATE DLRUN_SAMPLES="${PROJECT_SOURCE_DIR}/tests/samples")

# These system calls pass through faults.cpp.
foreach(call close flock fsync mkdir open rename renameat2 unlink unlinkat write)
  target_link_options(output_test PRIVATE -Wl,--wrap=${call})
endforeach()
