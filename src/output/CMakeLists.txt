add_library(dlrun_output_rules STATIC names.cpp retention.cpp soundness.cpp)
target_link_libraries(dlrun_output_rules PUBLIC dlrun_base)

# Also part of libdlrun, so it runs inside users' programs: no event loop, and no change to the process's state.
add_library(dlrun_output STATIC
  checkpoints.cpp claim.cpp claim_files.cpp decoding.cpp digest.cpp encoding.cpp files.cpp flushing.cpp location.cpp
  memo.cpp offline.cpp open_files.cpp ownership.cpp progress.cpp publication.cpp survey.cpp threads.cpp verification.cpp
  visibility.cpp)
target_link_libraries(dlrun_output
  PUBLIC dlrun_output_rules dlrun_os
  PRIVATE libsodium nlohmann_json::nlohmann_json Threads::Threads)

set_target_properties(dlrun_output_rules dlrun_output PROPERTIES POSITION_INDEPENDENT_CODE ON)
