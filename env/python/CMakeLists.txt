# The agent puts share/dlrun/python on the workers' PYTHONPATH, so they can import dlrun with nothing installed.
set(destination share/dlrun/python)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} dlrun/*.py dlrun/py.typed)
foreach(source IN LISTS sources)
  set(copy ${PROJECT_BINARY_DIR}/${destination}/${source})
  add_custom_command(OUTPUT ${copy} DEPENDS ${source} COMMENT "Copying ${source}" VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${copy})
  list(APPEND copies ${copy})
  cmake_path(GET source PARENT_PATH folder)
  install(FILES ${source} DESTINATION ${destination}/${folder})
endforeach()
add_custom_target(dlrun_python ALL DEPENDS ${copies})
