# shellcheck shell=bash disable=SC2154 # Part of ./dev, which sets $root, $cache and the package lists.
# ./dev test-vm: the tests that need a kernel of their own.

vm_packages=(qemu-system-x86 busybox-static cpio kmod nfs-kernel-server)

# Unpacks Debian's kernel into the cache. Installing it would change how this machine boots.
install_kernel() (
  [[ $(uname -m) == x86_64 ]] || die "the emulated machine runs this machine's programs, and is x86-64 only"
  mkdir -p "$cache"
  exec 9>"$cache/kernel.lock"
  flock 9
  [[ ! -d $cache/kernel ]] || return 0
  draft=$cache/kernel.draft
  rm -rf "$draft"
  mkdir "$draft"
  cd "$draft" || exit
  say "unpacking Debian's kernel in $cache/kernel"
  # Lists that are missing or old name no kernel, or one that the archive has dropped.
  download_kernel || { can_be_root && as_root apt-get --quiet update >&2 && download_kernel; } ||
    die "could not download the kernel that the package linux-image-amd64 names; this needs Debian"
  dpkg-deb --extract ./*.deb . && rm ./*.deb || exit
  [[ -d lib ]] || ln -s usr/lib lib
  PATH=$PATH:/usr/sbin:/sbin depmod --basedir . "$(ls lib/modules)" && mv "$draft" "$cache/kernel"
)

download_kernel() {
  local package
  package=$(LC_ALL=C apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" && /linux-image/ { print $2 }')
  [[ -n $package ]] && apt-get --quiet --quiet -o APT::Sandbox::User=root download "$package" >&2
}

# Takes pytest's arguments, with paths from the top of the checkout.
run_vm_tests() (
  cd "$root" || exit
  words=(env PYTHONDONTWRITEBYTECODE=1 CI="${CI:-}")
  for name in "${!DLRUN_@}"; do words+=("$name=${!name}"); done
  tests/vm/vm "$cache/kernel" "${words[@]}" "$cache/tools/bin/python" -m pytest -p no:cacheprovider -p no:xdist \
    -o testpaths=tests/vm "$@"
)

test_vm() {
  install_packages "${build_packages[@]}" "${unit_test_packages[@]}" "${test_packages[@]}" "${vm_packages[@]}"
  install_tools
  install_kernel
  build_for_tests
  run_vm_tests "$@"
}
