add_subdirectory(variables)
add_subdirectory(python)
