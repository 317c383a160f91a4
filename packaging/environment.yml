# All that a build of dlrun needs, for a user without root. docs/install.md has the commands.
name: dlrun-build
channels: [conda-forge]
dependencies:
  - cxx-compiler
  - binutils  # The compiler's own ar, strip and readelf have prefixed names, which CMake does not find.
  - sysroot_linux-64 =2.28  # The oldest glibc that the programs will run on. On Arm, sysroot_linux-aarch64.
  - cmake
  - ninja
  - cli11
  - fmt
  - libxml2-devel
  - nlohmann_json
  - libhwloc
  - ncurses
  # Later packages have no static archive, and dlrun would then need this environment on every node.
  - libuv =1.51
  - libsodium =1.0.18
