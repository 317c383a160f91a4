add_library(dlrun_base STATIC environment.cpp fields.cpp format.cpp hex.cpp spelling.cpp text.cpp time.cpp)
target_include_directories(dlrun_base PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_include_directories(dlrun_base SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(dlrun_base PUBLIC DLRUN_VERSION="${PROJECT_VERSION}")
dlrun_optimise_for_speed(format.cpp -fno-trapping-math)  # Inlines fmt's one call to libm, which then is not loaded.
