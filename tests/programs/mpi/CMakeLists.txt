add_executable(outer_task outer_task.cpp)
target_link_libraries(outer_task PRIVATE dlrun_outer)
set_target_properties(outer_task PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)  # Beside dlrun-pmix.

# collective-openmpi and collective-mpich, each by that library's own compiler.
foreach(library openmpi mpich)
  find_program(MPICC_${library} mpicc.${library})
  if(MPICC_${library})
    set(program ${PROJECT_BINARY_DIR}/tests/collective-${library})
    add_custom_command(OUTPUT ${program} DEPENDS collective.c
      COMMAND ${MPICC_${library}} -Wall -Wextra -o ${program} ${CMAKE_CURRENT_SOURCE_DIR}/collective.c)
    add_custom_target(collective_${library} ALL DEPENDS ${program})
  endif()
endforeach()

if(TARGET libpmix)
  add_executable(pmix_task pmix_task.cpp)
  target_link_libraries(pmix_task PRIVATE libpmix)
  set_target_properties(pmix_task PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()
