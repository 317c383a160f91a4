dlrun_folder(base)
target_include_directories(dlrun_base SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(dlrun_base PUBLIC DLRUN_VERSION="${PROJECT_VERSION}")
dlrun_optimise_for_speed(base/format.cpp -fno-trapping-math)  # Inlines fmt's one call to libm, which then is not loaded.

dlrun_folder(plan PURE USES base)
dlrun_folder(checkpoints PURE USES base)
dlrun_folder(services PURE USES base)
dlrun_folder(protocol PURE USES checkpoints plan)
dlrun_folder(tree PURE USES protocol)
dlrun_folder(diagnosis PURE USES protocol)
dlrun_folder(audit PURE USES protocol)
dlrun_folder(coordinator PURE USES protocol)
dlrun_folder(controller PURE USES audit coordinator diagnosis)
dlrun_folder(node PURE USES tree)

dlrun_folder(os USES plan LINKS libuv)
dlrun_folder(net USES os tree LINKS libsodium)
# Also part of libdlrun, so it runs inside users' programs: no event loop, and no change to the process's state.
dlrun_folder(output USES os protocol LINKS libsodium nlohmann_json::nlohmann_json Threads::Threads)
dlrun_folder(devices USES os LINKS ${CMAKE_DL_LIBS} EXCEPT topology)
if(HWLOC_INCLUDE_DIR)
  target_sources(dlrun_devices PRIVATE devices/topology.cpp)
  target_include_directories(dlrun_devices SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
  target_compile_definitions(dlrun_devices PRIVATE DLRUN_HAS_HWLOC)
endif()
