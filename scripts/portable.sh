# shellcheck shell=bash disable=SC2154 # Part of ./dev, which sets $root, $build and $cache.
# Packages for any Linux with glibc 2.28 or later, built with conda-forge's compiler and sysroot.

wheel_auditors=(auditwheel==6.8.2 patchelf)
linked_packages=(cli11 fmt libsodium libuv nlohmann_json) # And GCC's libstdc++ and libgcc.
# What a root file system with glibc 2.28 has, for the tests.
old_system=(sysroot_linux-64=2.28 python=3.8 pip bash coreutils bubblewrap)
mpi_on_old_system=(python=3.12 pip openmpi=5 mpi4py)

install_old_system() {
  make_environment old-system create_with_micromamba "${old_system[@]}"
  make_environment conda-mpi create_with_micromamba "${mpi_on_old_system[@]}"
}

install_portable_toolchain() {
  local packages
  command -v micromamba >/dev/null || die "portable packages need micromamba; docs/install.md has other ways to build"
  mapfile -t packages < <(sed -n 's/^  - \([^#]*\).*/\1/p' "$root/packaging/environment.yml" | tr -d ' ')
  make_environment portable create_toolchain python "${packages[@]}"
}

# A package's licences stay in micromamba's cache, which may be cleaned before the next build.
create_toolchain() {
  local name unpacked
  create_with_micromamba "$@" && mkdir "$1/licenses" && cp -r "$1/share/licenses/libstdc++" "$1/licenses/gcc" || return
  for name in "${linked_packages[@]}"; do
    unpacked=$("$1/bin/python" -c 'import json, sys; print(json.load(open(sys.argv[1]))["link"]["source"])' \
      "$1/conda-meta/$name"-*.json) && cp -r "$unpacked/info/licenses" "$1/licenses/$name" || return
  done
}

# build_portable_packages KIND...: into $build/portable/dist, in place of any that were there.
build_portable_packages() {
  local build=$build/portable
  install_packages ccache libpmix-dev
  install_portable_toolchain
  install_build_backends
  make_environment auditwheel create_with_pip "${wheel_auditors[@]}"
  local -x CONDA_PREFIX=$cache/portable PATH=$cache/portable/bin:$cache/auditwheel/bin:$PATH
  configure -DCMAKE_CXX_COMPILER="$CONDA_PREFIX/bin/c++" -DCMAKE_INSTALL_LIBDIR=lib -DDLRUN_TEST_WITH_CUDA=OFF \
    -DDLRUN_WITH_LIBSLURM=OFF -DDLRUN_LICENSES="$CONDA_PREFIX/licenses"
  nice cmake --build "$build" --parallel "$(nproc)"
  rm -rf "$build/dist"
  PYTHON=$cache/backends/bin/python PIP_NO_INDEX=1 PIP_FIND_LINKS=$cache/backends/wheels \
    "$root/scripts/package" "$build" "$build/dist" "$@"
  if [[ " $* " == *" wheel "* ]]; then
    auditwheel repair --only-plat --plat "manylinux_2_28_$(uname -m)" --wheel-dir "$build/dist" "$build"/dist/*.whl
    rm "$build"/dist/*-linux_*.whl
  fi
}

package() {
  (($# > 0)) || set -- tarball deb wheel
  build_portable_packages "$@"
  mkdir -p "$root/dist"
  cp "$build"/portable/dist/* "$root/dist"
  ls "$root"/dist/*
}
