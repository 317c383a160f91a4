add_subdirectory(variables)
add_subdirectory(client)
add_subdirectory(out)
add_subdirectory(python)
