# dlrun_folder(FOLDER [PURE] [USES folder...] [LINKS library...] [EXCEPT regex])
#
# Makes the library dlrun_FOLDER of a folder's .cpp files, but for those that match EXCEPT. A folder may include only the
# folders that it uses, and those that they use. These must be declared before it, so no two can include each other.
# A PURE folder uses only pure ones, makes no system call and reads no clock. check_includes.cmake enforces both.
function(dlrun_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 FOLDER "PURE" "EXCEPT" "USES;LINKS")
  cmake_path(ABSOLUTE_PATH folder NORMALIZE OUTPUT_VARIABLE path)
  file(RELATIVE_PATH place ${PROJECT_SOURCE_DIR} ${path})
  string(REGEX MATCH "^([^/]+)/(.*)" place ${place})
  set(top ${PROJECT_SOURCE_DIR}/${CMAKE_MATCH_1})
  set(visible ${CMAKE_MATCH_2})
  string(REPLACE / _ name ${visible})

  foreach(used IN LISTS FOLDER_USES)
    if(NOT TARGET dlrun_${used})
      message(FATAL_ERROR "${place} uses ${used}, which must be declared before it.")
    endif()
    get_target_property(is_pure dlrun_${used} DLRUN_PURE)
    if(FOLDER_PURE AND NOT is_pure AND NOT used STREQUAL base)
      message(FATAL_ERROR "${place} is pure, and cannot use ${used}, which is not.")
    endif()
    get_target_property(theirs dlrun_${used} DLRUN_VISIBLE)
    list(APPEND visible ${theirs})
  endforeach()
  list(REMOVE_DUPLICATES visible)

  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${path}/*.cpp ${path}/*.hpp)
  set(check ${PROJECT_SOURCE_DIR}/cmake/check_includes.cmake)
  set(stamp ${CMAKE_CURRENT_BINARY_DIR}/${name}.checked)
  add_custom_command(OUTPUT ${stamp} DEPENDS ${files} ${check} COMMENT "Checking what ${place} includes" VERBATIM
    COMMAND ${CMAKE_COMMAND} -DFOLDER=${path} "-DVISIBLE=${visible}" -DPURE=${FOLDER_PURE} -P ${check}
    COMMAND ${CMAKE_COMMAND} -E touch ${stamp})

  list(FILTER files INCLUDE REGEX "\\.cpp$")
  if(FOLDER_EXCEPT)
    list(FILTER files EXCLUDE REGEX "/${FOLDER_EXCEPT}\\.cpp$")
  endif()
  list(TRANSFORM FOLDER_USES PREPEND dlrun_)
  if(files)
    add_library(dlrun_${name} STATIC ${files} ${stamp})
    target_include_directories(dlrun_${name} PUBLIC ${top})
    target_link_libraries(dlrun_${name} PUBLIC ${FOLDER_USES} PRIVATE ${FOLDER_LINKS})
  else()
    add_library(dlrun_${name} INTERFACE ${stamp})
    target_include_directories(dlrun_${name} INTERFACE ${top})
  endif()
  set_target_properties(dlrun_${name} PROPERTIES DLRUN_VISIBLE "${visible}" DLRUN_PURE ${FOLDER_PURE})
endfunction()

# dlrun_program(NAME FILE... LINKS library...): an installed program that needs only the C library on a node.
function(dlrun_program name)
  cmake_parse_arguments(PARSE_ARGV 1 PROGRAM "" "" "LINKS")
  add_executable(${name} ${PROGRAM_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${PROGRAM_LINKS})
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc)
  install(TARGETS ${name})
endfunction()
