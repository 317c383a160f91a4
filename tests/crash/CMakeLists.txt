add_library(dlrun_call_gate MODULE call_gate.cpp)
set_target_properties(dlrun_call_gate PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                                                 CXX_VISIBILITY_PRESET default)
