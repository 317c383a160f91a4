cmake_minimum_required(VERSION 3.22)
project(dlrun VERSION 0.1.0 LANGUAGES CXX)

option(DLRUN_BUILD_TESTS "Build the unit tests and the benchmark's programs" OFF)
option(DLRUN_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(DLRUN_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(DLRUN_FUZZ "With the tests, build the libFuzzer program" OFF)

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Sanitizers.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/WorkerFiles.cmake)

add_subdirectory(src)
add_subdirectory(env)
add_subdirectory(launcher)
add_subdirectory(completions)
include(cmake/PrecompiledHeader.cmake)

if(DLRUN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

install(FILES man/dlrun.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(DIRECTORY docs TYPE DOC FILES_MATCHING PATTERN *.md PATTERN *.svg)
include(cmake/Packages.cmake)
