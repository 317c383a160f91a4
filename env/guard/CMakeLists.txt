add_library(dlrun_guard MODULE
  calls_attributes.cpp calls_exec.cpp calls_list.cpp calls_look.cpp calls_names.cpp calls_open.cpp
  filter.cpp interpose.cpp own_files.cpp place.cpp reports.cpp settings.cpp)
target_include_directories(dlrun_guard PRIVATE ${PROJECT_SOURCE_DIR}/env)
# It enters programs of every kind, so it may bring nothing with it but libc.
target_compile_options(dlrun_guard PRIVATE -O2 -fno-exceptions -fno-rtti -fno-sanitize=all -U_GLIBCXX_ASSERTIONS)
target_link_options(dlrun_guard PRIVATE -nodefaultlibs -fno-sanitize=all LINKER:-z,defs LINKER:-z,now)
target_link_libraries(dlrun_guard PRIVATE ${CMAKE_DL_LIBS} c gcc)
set_target_properties(dlrun_guard PROPERTIES OUTPUT_NAME dlrun-guard)
install(TARGETS dlrun_guard LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
