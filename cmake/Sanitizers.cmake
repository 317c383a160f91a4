# AddressSanitizer and UndefinedBehaviorSanitizer, for ./dev fuzz, test-unit and test-sanitizers.
# Include this before any target exists.
if(DLRUN_FUZZ OR DLRUN_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 15)
    add_compile_options(-fno-sanitize=function)  # With it, a coroutine does not assemble.
  endif()
endif()
if(DLRUN_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link -fno-sanitize-recover=all)
endif()
if(NOT DLRUN_SANITIZE)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "DLRUN_SANITIZE needs clang: GCC's two sanitizers do not share one log_path")
endif()

# Built in, since an agent's stderr is a pipe that nobody may read, and its variables are not the test's.
# A leak check would take a second process, which a subreaper sees, so only the unit tests turn it on.
set(sanitizer_options "log_path='${PROJECT_BINARY_DIR}/reports/report':log_exe_name=1")
file(CONFIGURE OUTPUT sanitizer_options.cpp CONTENT [[
extern "C" const char* __asan_default_options() { return "${sanitizer_options}:detect_leaks=0"; }
extern "C" const char* __ubsan_default_options() { return "${sanitizer_options}:print_stacktrace=1"; }
]])
add_library(sanitizer_options OBJECT ${PROJECT_BINARY_DIR}/sanitizer_options.cpp)

# A unity build reads the headers far less often. The ordinary build still shows that each file compiles alone.
execute_process(COMMAND python3 -B scripts/batches.py src launcher tests
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_FILE ${PROJECT_BINARY_DIR}/batches COMMAND_ERROR_IS_FATAL ANY)
file(STRINGS ${PROJECT_BINARY_DIR}/batches batches)
set(CMAKE_UNITY_BUILD ON)

function(dlrun_group_sources directory)
  foreach(batch IN LISTS batches)
    list(GET batch 0 first)
    string(MAKE_C_IDENTIFIER ${first} name)
    list(TRANSFORM batch PREPEND ${PROJECT_SOURCE_DIR}/)
    set_source_files_properties(${batch} DIRECTORY ${directory} PROPERTIES UNITY_GROUP ${name})
  endforeach()
endfunction()

function(dlrun_adapt_to_sanitizers directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  dlrun_group_sources(${directory})
  foreach(target IN LISTS targets)
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    get_target_property(type ${target} TYPE)
    get_target_property(options ${target} LINK_OPTIONS)
    if(-fno-sanitize=all IN_LIST options)
      continue()
    elseif(type STREQUAL EXECUTABLE OR target STREQUAL libdlrun)
      # The sanitizers' runtime is in the program, and must find the C++ runtime's functions behind its own.
      list(REMOVE_ITEM options -static-libstdc++ -static-libgcc LINKER:-z,defs)
      set_target_properties(${target} PROPERTIES LINK_OPTIONS "${options}")
    elseif(type MATCHES "SHARED_LIBRARY|MODULE_LIBRARY")
      # The tests' doubles, which plain programs load.
      target_compile_options(${target} PRIVATE -fno-sanitize=all)
      target_link_options(${target} PRIVATE -fno-sanitize=all)
    endif()
    if(type STREQUAL EXECUTABLE)
      target_sources(${target} PRIVATE $<TARGET_OBJECTS:sanitizer_options>)
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    dlrun_adapt_to_sanitizers(${child})
  endforeach()
endfunction()

cmake_language(DEFER CALL dlrun_adapt_to_sanitizers ${PROJECT_SOURCE_DIR})
