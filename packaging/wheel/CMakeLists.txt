# Fills a wheel from the finished build in DLRUN_BUILD, so that pip compiles nothing. scripts/package uses it.
cmake_minimum_required(VERSION 3.22)
project(dlrun LANGUAGES NONE)

install(CODE "
  execute_process(COMMAND \"${CMAKE_COMMAND}\" --install \"${DLRUN_BUILD}\" --component Unspecified --strip
    --prefix \"\${CMAKE_INSTALL_PREFIX}\" COMMAND_ERROR_IS_FATAL ANY)
  set(CPACK_TEMPORARY_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")")
install(SCRIPT ../Finish.cmake)
