find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
target_compile_definitions(nlohmann_json::nlohmann_json INTERFACE JSON_NO_IO)  # Keeps iostreams out of the program.

# Static archives come first: dlrun then starts faster and runs on nodes that lack these libraries.
function(dlrun_import_library target header package)
  find_path(${target}_INCLUDE_DIR ${header})
  find_library(${target}_LIBRARY NAMES ${ARGN})
  if(NOT ${target}_INCLUDE_DIR OR NOT ${target}_LIBRARY)
    message(FATAL_ERROR "${header} or its library was not found. Install ${package}, or set CMAKE_PREFIX_PATH.")
  endif()
  message(STATUS "dlrun: ${target}: ${${target}_LIBRARY}")
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION ${${target}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${target}_INCLUDE_DIR}
    INTERFACE_LINK_LIBRARIES "Threads::Threads;${CMAKE_DL_LIBS}")
endfunction()

dlrun_import_library(libuv uv.h libuv1-dev libuv_a.a libuv.a uv)
dlrun_import_library(libsodium sodium.h libsodium-dev libsodium.a sodium)

find_path(SLURM_INCLUDE_DIR slurm/slurm.h)
find_library(SLURM_LIBRARY slurm)
if(SLURM_INCLUDE_DIR AND SLURM_LIBRARY)
  message(STATUS "dlrun: libslurm: ${SLURM_LIBRARY}")
  add_library(libslurm UNKNOWN IMPORTED)
  set_target_properties(libslurm PROPERTIES
    IMPORTED_LOCATION ${SLURM_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${SLURM_INCLUDE_DIR})
else()
  message(STATUS "dlrun: libslurm: not found; dlrun-slurm-info is left out, and dlrun works without it")
endif()

# Only the header: the library is loaded on a node that has GPUs, if it is there.
find_path(HWLOC_INCLUDE_DIR hwloc.h)
if(HWLOC_INCLUDE_DIR)
  message(STATUS "dlrun: hwloc: ${HWLOC_INCLUDE_DIR}")
else()
  message(STATUS "dlrun: hwloc: not found; ranks will not be bound to cores")
endif()

# Debian keeps it in a folder of its own.
set(pmix_prefixes /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE}/pmix2)
find_path(PMIX_INCLUDE_DIR pmix_server.h PATHS ${pmix_prefixes} PATH_SUFFIXES include)
find_library(PMIX_LIBRARY pmix PATHS ${pmix_prefixes} PATH_SUFFIXES lib)
if(PMIX_INCLUDE_DIR AND PMIX_LIBRARY)
  file(STRINGS ${PMIX_INCLUDE_DIR}/pmix.h pmix_is_recent REGEX "PMIx_Info_load")
endif()
if(pmix_is_recent)
  message(STATUS "dlrun: libpmix: ${PMIX_LIBRARY}")
  add_library(libpmix UNKNOWN IMPORTED)
  set_target_properties(libpmix PROPERTIES
    IMPORTED_LOCATION ${PMIX_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${PMIX_INCLUDE_DIR})
else()
  message(STATUS "dlrun: libpmix 4.2 or later: not found; dlrun-pmix is left out, and Open MPI programs will not start")
endif()
