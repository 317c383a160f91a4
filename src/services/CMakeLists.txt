add_subdirectory(store)
add_subdirectory(pmi)
add_subdirectory(http)
