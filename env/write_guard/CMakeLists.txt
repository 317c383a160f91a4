# The rest of dlrun shares only headers with the library.
dlrun_folder(${CMAKE_CURRENT_SOURCE_DIR} EXCEPT "[a-z_]+")
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(dlrun_guard MODULE ${sources})
target_link_libraries(dlrun_guard PRIVATE dlrun_write_guard)
dlrun_use_only_libc(dlrun_guard)
# Before 2.33, glibc's headers would bring inline forms of stat and its kin, under the names that this file defines.
set_property(SOURCE calls_look.cpp PROPERTY COMPILE_DEFINITIONS __NO_INLINE__)
set_target_properties(dlrun_guard PROPERTIES OUTPUT_NAME dlrun-guard)
install(TARGETS dlrun_guard LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
