dlrun_folder(${CMAKE_CURRENT_SOURCE_DIR} USES coordinator output EXCEPT "c_[a-z]+")
target_include_directories(dlrun_client PUBLIC include)

add_library(libdlrun SHARED c_boundary.cpp c_interface.cpp)
add_library(dlrun::dlrun ALIAS libdlrun)
target_include_directories(libdlrun PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(libdlrun PRIVATE dlrun_client)
# It brings its own C++ runtime, hidden, since the program's may be older. It stays loaded once it is: it holds the job.
set(symbols ${CMAKE_CURRENT_SOURCE_DIR}/libdlrun.map)
target_link_options(libdlrun PRIVATE -static-libstdc++ -static-libgcc LINKER:--version-script=${symbols}
  LINKER:-z,defs LINKER:-z,nodelete)
set_target_properties(libdlrun PROPERTIES
  OUTPUT_NAME dlrun EXPORT_NAME dlrun SOVERSION 1 LINK_DEPENDS ${symbols})

# Both package files find the prefix from their own place, so it can be moved.
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/dlrun)
write_basic_package_version_file(dlrunConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(dlrun.pc.in dlrun.pc @ONLY)

install(TARGETS libdlrun EXPORT dlrun)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT dlrun NAMESPACE dlrun:: FILE dlrunConfig.cmake DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dlrunConfigVersion.cmake DESTINATION ${package_folder})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/dlrun.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${PROJECT_SOURCE_DIR}/man/dlrun.3 DESTINATION ${CMAKE_INSTALL_MANDIR}/man3)
