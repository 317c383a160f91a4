# Parsing the standard headers is a third of the time that a file takes. Include this after the targets exist.
# -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON turns it off, as clang-tidy needs.
file(CONFIGURE OUTPUT standard_headers.cpp CONTENT "")
add_library(standard_headers OBJECT ${PROJECT_BINARY_DIR}/standard_headers.cpp)
target_link_libraries(standard_headers PRIVATE Threads::Threads)
target_precompile_headers(standard_headers PRIVATE
  <algorithm> <array> <coroutine> <deque> <functional> <map> <memory> <optional> <set> <span> <string> <string_view>
  <system_error> <variant> <vector>)

function(dlrun_reuse_standard_headers directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL STATIC_LIBRARY)
      target_precompile_headers(${target} REUSE_FROM standard_headers)
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    dlrun_reuse_standard_headers(${child})
  endforeach()
endfunction()

foreach(directory src env launcher)
  dlrun_reuse_standard_headers(${PROJECT_SOURCE_DIR}/${directory})
endforeach()
