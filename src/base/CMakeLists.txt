add_library(dlrun_base STATIC environment.cpp fields.cpp format.cpp hex.cpp spelling.cpp text.cpp time.cpp)
target_include_directories(dlrun_base PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_include_directories(dlrun_base SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(dlrun_base PUBLIC DLRUN_VERSION="${PROJECT_VERSION}")
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  # It frowns on the one way to a pattern's text that fmt 9 has too.
  target_compile_definitions(dlrun_base PUBLIC FMT_DEPRECATED=)
endif()
dlrun_optimise_for_speed(format.cpp -fno-trapping-math)  # Inlines fmt's one call to libm, which then is not loaded.
