# The .deb and the tarball. scripts/package runs cpack.
set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME dlrun-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "launcher for distributed GPU training")
set(CPACK_PACKAGE_CONTACT "The dlrun developers")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/packaging/Finish.cmake)
# Naming the one component keeps cpack from overwriting the record of the developer's own installation.
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} dlrun Unspecified /)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "dlrun starts one worker for each GPU over ssh or Slurm, supervises them as one
job, and gives them one writer and checkpoints that are whole or absent.")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libhwloc15, libncursesw6, libpmix2, libxml2, openssh-client")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "python3, slurm-client")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/packaging/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
