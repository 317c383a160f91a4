add_library(dlrun_preload_hook MODULE rank.cpp variables.cpp)
dlrun_use_only_libc(dlrun_preload_hook)
set_target_properties(dlrun_preload_hook PROPERTIES OUTPUT_NAME dlrun-preload)
install(TARGETS dlrun_preload_hook LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

dlrun_add_python(dlrun_preload_python share/dlrun/preload *.py)
