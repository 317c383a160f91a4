add_library(dlrun_guard MODULE
  calls_attributes.cpp calls_exec.cpp calls_list.cpp calls_look.cpp calls_names.cpp calls_open.cpp
  filter.cpp folders.cpp interpose.cpp own_files.cpp place.cpp raw_calls.cpp reports.cpp settings.cpp temporaries.cpp)
target_include_directories(dlrun_guard PRIVATE ${PROJECT_SOURCE_DIR}/env)
dlrun_use_only_libc(dlrun_guard)
# Before 2.33, glibc's headers would bring inline forms of stat and its kin, under the names that this file defines.
set_property(SOURCE calls_look.cpp PROPERTY COMPILE_DEFINITIONS __NO_INLINE__)
set_target_properties(dlrun_guard PROPERTIES OUTPUT_NAME dlrun-guard)
install(TARGETS dlrun_guard LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
