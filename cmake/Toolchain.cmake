if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# A launcher spends its time in the kernel and in memcpy. Smaller code means fewer page faults and less memory.
set(CMAKE_CXX_FLAGS_RELEASE "-Os -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# dlrun_optimise_for_speed(FILE [OPTION...]): for the few files that a profile has singled out.
function(dlrun_optimise_for_speed file)
  set_property(SOURCE ${file} PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> ${ARGN})
  set_property(SOURCE ${file} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# The engine's archives also go into libdlrun, which exports its C interface and nothing else.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The build tree has the layout of an installed prefix, so programs find each other the same way in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
    ${CCACHE_PROGRAM})
endif()

# Designated initialisers leave fields at their defaults on purpose.
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers)
add_compile_options(-ffunction-sections -fdata-sections -fstack-protector-strong)
add_link_options(-Wl,--gc-sections -Wl,--as-needed)
if(DLRUN_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC 12 raises these falsely inside std::optional and std::string.
  add_compile_options(-Wno-maybe-uninitialized -Wno-restrict)
endif()
