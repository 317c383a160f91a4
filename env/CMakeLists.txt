add_subdirectory(variables)
