# For the parts of dlrun that run inside the workers.

# A library that is preloaded into programs of every kind may bring nothing with it but libc.
function(dlrun_use_only_libc target)
  target_compile_options(${target} PRIVATE -O2 -fno-exceptions -fno-rtti -fno-sanitize=all -U_GLIBCXX_ASSERTIONS)
  target_link_options(${target} PRIVATE -nodefaultlibs -fno-sanitize=all LINKER:-z,defs LINKER:-z,now)
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} c gcc)
endfunction()

# Puts the files that match the remaining arguments under `destination`, in the build tree and when installed.
function(dlrun_add_python target destination)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${ARGN})
  foreach(source IN LISTS sources)
    set(copy ${PROJECT_BINARY_DIR}/${destination}/${source})
    add_custom_command(OUTPUT ${copy} DEPENDS ${source} COMMENT "Copying ${source}" VERBATIM
      COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${copy})
    list(APPEND copies ${copy})
    cmake_path(GET source PARENT_PATH folder)
    install(FILES ${source} DESTINATION ${destination}/${folder})
  endforeach()
  add_custom_target(${target} ALL DEPENDS ${copies})
endfunction()
