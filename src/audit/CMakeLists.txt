add_library(dlrun_audit STATIC
  audit.cpp diversions.cpp findings.cpp folding.cpp globs.cpp ledger.cpp missing_file.cpp stamps.cpp summary.cpp
  volumes.cpp)
target_link_libraries(dlrun_audit PUBLIC dlrun_messages)
