# A compiler from a conda environment goes with that environment's libraries, and does not know the system's folders.
string(FIND "${CMAKE_CXX_COMPILER}" "$ENV{CONDA_PREFIX}/" position)
if(NOT "$ENV{CONDA_PREFIX}" STREQUAL "" AND position EQUAL 0)
  list(APPEND CMAKE_PREFIX_PATH $ENV{CONDA_PREFIX})
endif()
set(system_libraries /usr/lib/${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)

find_package(Threads REQUIRED)
find_package(CLI11 2.1 REQUIRED)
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

# Only the header: `dlrun-ctl report --html` loads the library.
find_path(LIBXML2_INCLUDE_DIR libxml/xmlwriter.h PATH_SUFFIXES libxml2 REQUIRED)

# Slurm and PMIx must be the site's own. A compiler that brings its own, older C library, as conda's does, may look in
# /usr/include only last, and cannot resolve what these libraries need of the system's.
function(dlrun_import_site_library target library headers)
  message(STATUS "dlrun: ${target}: ${library}")
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION ${library}
    INTERFACE_LINK_OPTIONS LINKER:--allow-shlib-undefined)
  if(headers STREQUAL /usr/include)
    target_compile_options(${target} INTERFACE -idirafter/usr/include)
  else()
    target_include_directories(${target} INTERFACE ${headers})
  endif()
endfunction()

find_path(SLURM_INCLUDE_DIR slurm/slurm.h)
find_library(SLURM_LIBRARY slurm PATHS ${system_libraries})
if(DLRUN_WITH_LIBSLURM AND SLURM_INCLUDE_DIR AND SLURM_LIBRARY)
  dlrun_import_site_library(libslurm ${SLURM_LIBRARY} ${SLURM_INCLUDE_DIR})
else()
  message(STATUS "dlrun: libslurm: not used; dlrun-slurm-info is left out, and dlrun asks scontrol")
endif()

# Only the header: the library is loaded on a node that has GPUs, if it is there.
find_path(HWLOC_INCLUDE_DIR hwloc.h)
if(HWLOC_INCLUDE_DIR)
  message(STATUS "dlrun: hwloc: ${HWLOC_INCLUDE_DIR}")
else()
  message(STATUS "dlrun: hwloc: not found; ranks will not be bound to cores")
endif()

# Likewise: only `dlrun-ctl top` loads it.
find_path(CURSES_INCLUDE_DIR curses.h REQUIRED)

# Debian keeps it in a folder of its own.
set(pmix_prefixes ${system_libraries}/pmix2)
find_path(PMIX_INCLUDE_DIR pmix_server.h PATHS ${pmix_prefixes} PATH_SUFFIXES include)
find_library(PMIX_LIBRARY pmix PATHS ${pmix_prefixes} PATH_SUFFIXES lib)
if(PMIX_INCLUDE_DIR AND PMIX_LIBRARY)
  file(STRINGS ${PMIX_INCLUDE_DIR}/pmix.h pmix_is_recent REGEX "PMIx_Info_load")
endif()
if(pmix_is_recent)
  dlrun_import_site_library(libpmix ${PMIX_LIBRARY} ${PMIX_INCLUDE_DIR})
else()
  message(STATUS "dlrun: libpmix 4.2 or later: not found; dlrun-pmix is left out, and Open MPI programs will not start")
endif()
