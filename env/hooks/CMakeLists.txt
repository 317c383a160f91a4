add_library(dlrun_hooks_library MODULE exit_status.cpp python_path.cpp)
dlrun_use_only_libc(dlrun_hooks_library)
set_target_properties(dlrun_hooks_library PROPERTIES OUTPUT_NAME dlrun-hooks)
install(TARGETS dlrun_hooks_library LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

dlrun_add_python(dlrun_hooks_python share/dlrun/hooks *.py)
