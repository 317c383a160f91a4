# cpack and wheel/CMakeLists.txt run this when the files of a package are in place.
set(prefix ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})

# Every binary must need only the C library, but for the program that exists to load libslurm.
file(GLOB_RECURSE binaries ${prefix}/*)
list(FILTER binaries INCLUDE REGEX "/(bin/[^/]*|libdlrun[^/]*)$")
list(FILTER binaries EXCLUDE REGEX "/dlrun-slurm-info$")
execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C readelf --dynamic --version-info ${binaries}
  OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "Shared library: .[^]]+." needed "${headers}")
list(FILTER needed EXCLUDE REGEX ": .(lib(c|m|dl|rt|pthread)\\.so|ld[-6])")
if(needed)
  list(REMOVE_DUPLICATES needed)
  message(FATAL_ERROR "A packaged dlrun may need only the C library, but this one needs more (${needed}). "
    "Build it with the static archives of libuv and libsodium, and without a sanitizer.")
endif()

# conda's compiler adds its environment, which other users must not be made to search.
foreach(binary IN LISTS binaries)
  file(RPATH_REMOVE FILE ${binary})
endforeach()

if(CPACK_GENERATOR STREQUAL DEB)
  # dpkg-shlibdeps would make Slurm a requirement.
  string(REGEX MATCHALL "GLIBC_[0-9.]+" versions "${headers}")
  list(SORT versions COMPARE NATURAL ORDER DESCENDING)
  list(GET versions 0 newest)
  string(REPLACE GLIBC_ "" newest ${newest})
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= ${newest})")

  file(MAKE_DIRECTORY ${prefix}/lib/python3/dist-packages)
  file(CREATE_LINK ../../../share/dlrun/python/dlrun ${prefix}/lib/python3/dist-packages/dlrun SYMBOLIC)
endif()
