# shellcheck shell=bash disable=SC2034,SC2154 # Part of ./dev, which sets $root and $cache and reads the lists.
# What the project needs on a machine, and how it gets there.

build_packages=(g++ cmake ninja-build ccache libuv1-dev libsodium-dev libfmt-dev nlohmann-json3-dev libhwloc-dev
  libcli11-dev libncurses-dev libpmix-dev libxml2-dev)
unit_test_packages=(doctest-dev libslurm-dev libfuse3-dev libopenmpi-dev libmpich-dev) # To compile or lint tests.
test_packages=(iproute2 procps hostname mount openssh-client openssh-server munge slurmctld slurmd slurm-client
  slurm-wlm-basic-plugins tcsh zsh nftables numactl gdb elfutils mandoc pkgconf openmpi-bin mpich python3-torch tmux
  git rsync strace valgrind curl)
registry_packages=(docker-registry skopeo)
browser_packages=(chromium fonts-dejavu-core)
sanitizer_packages=(clang libclang-rt-dev llvm)
lint_packages=(git clang-format clang-tidy shellcheck mandoc pkgconf)

python_tools=(pytest==9.2.0 pytest-xdist==3.9.0 ruff==0.17.8 mypy==2.5.0 PyYAML==6.0.5)
build_backends=(scikit-build-core==1.2.1 flit_core==3.12.0)
torch_from_conda=(python=3.12 pytorch-cpu numpy)
apptainer_from_conda=(python=3.12 apptainer)
kubernetes_from_conda=(python kubernetes-server=1.34 kubernetes-client=1.34 etcd)
kubeflow_from_pip=(kubeflow-trainer-api==2.3.0)
torch_from_pip=(torch numpy)
cuda_from_pip=(nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-runtime==13.0.96
  nvidia-cuda-cccl==13.0.85 nvidia-nccl-cu13==2.28.9)

# Asks for the password at most once.
can_be_root() {
  ((EUID != 0)) || return 0
  if [[ -z ${sudo_works:-} ]]; then
    sudo_works=false
    if [[ ${DLRUN_SUDO:-} != no ]] && command -v sudo >/dev/null; then
      if sudo -n true 2>/dev/null; then
        sudo_works=true
      elif [[ -t 0 ]]; then
        say "installing packages and starting the test cluster need root; DLRUN_SUDO=no does without"
        ! sudo -v || sudo_works=true
      fi
    fi
  fi
  $sudo_works
}

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# Goes on when it cannot install: the user may have these things from elsewhere, and what is missing fails by name.
install_packages() {
  local package installed missing=()
  if ! command -v apt-get >/dev/null; then
    say "this is not Debian or Ubuntu; have the equivalents of these installed: $*"
    return
  fi
  installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' "$@" 2>/dev/null) || :
  for package; do grep -qxF "installed $package" <<<"$installed" || missing+=("$package"); done
  if ((${#missing[@]} == 0)); then
    return
  elif can_be_root; then
    say "installing ${missing[*]}"
    install_without_services "${missing[@]}" >&2 || die "could not install ${missing[*]}"
  else
    say "without root, these packages stay missing: ${missing[*]}"
  fi
}

# Debian starts and enables a daemon as it installs it. scripts/no-services/shim stops that for the new packages.
install_without_services() {
  local new shims=$root/scripts/no-services
  local apt=(apt-get --quiet --yes --no-install-recommends --no-remove -o DPkg::Lock::Timeout=300)
  as_root test -x "$shims/invoke-rc.d" || die "root cannot run the files in $shims; run ./dev from a local disk"
  as_root "${apt[@]}" update || say "apt-get update failed; trying with the lists at hand"
  # "Inst NAME (VERSION ...)" is a new package; an upgrade has "[OLD_VERSION]" after its name.
  new=$(LC_ALL=C "${apt[@]}" --simulate install "$@" | sed -n 's/^Inst \([^ :]*\)[^ ]* (.*/\1/p' | xargs) || return
  as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 DLRUN_NEW_PACKAGES="$new" \
    "${apt[@]}" -o DPkg::Path="$shims:/usr/sbin:/usr/bin:/sbin:/bin" install "$@"
}

# make_environment NAME CREATE PACKAGE...: has CREATE fill $cache/NAME, unless it was finished from the same list.
make_environment() {
  local prefix=$cache/$1 recipe=${*:2}
  mkdir -p "$cache"
  (
    flock 9
    if [[ $(cat "$prefix/recipe" 2>/dev/null) != "$recipe" ]] || ! "$prefix/bin/python" -c '' 2>/dev/null; then
      say "installing ${*:3} in $prefix"
      rm -rf "$prefix"
      "$2" "$prefix" "${@:3}" >&2 || die "could not install ${*:3}"
      echo "$recipe" >"$prefix/recipe"
    fi
  ) 9>"$prefix.lock"
}

create_with_pip() {
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv ca-certificates
  python3 -m venv "$1" && "$1/bin/python" -m pip install --disable-pip-version-check "${@:2}"
}

create_with_micromamba() {
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

install_tools() { make_environment tools create_with_pip "${python_tools[@]}"; }

# With these on disk, the tests' pip builds packages without a network.
install_build_backends() { make_environment backends create_wheelhouse "${build_backends[@]}"; }

create_wheelhouse() {
  create_with_pip "$1" pip && "$1/bin/python" -m pip download --disable-pip-version-check --dest "$1/wheels" "${@:2}"
}

install_torch() {
  if command -v micromamba >/dev/null; then
    make_environment torch create_with_micromamba "${torch_from_conda[@]}"
  else
    [[ -f $cache/torch/recipe ]] || say "pip's default PyTorch brings CUDA, some 6 GB. For the small CPU build," \
      "install micromamba, or set PIP_EXTRA_INDEX_URL to the CPU index named in PyTorch's installation guide"
    make_environment torch create_with_pip "${torch_from_pip[@]}"
  fi
}

# Debian has no package of it, and conda-forge's runs without root.
install_apptainer() {
  command -v micromamba >/dev/null && make_environment apptainer create_with_micromamba "${apptainer_from_conda[@]}"
}

# Only tests and lint need Lightning, so it has an environment of its own. Neither way stores PyTorch a second time:
# micromamba links the same files, and pip sees the other environment's packages.
install_lightning() {
  if command -v micromamba >/dev/null; then
    make_environment lightning create_with_micromamba "${torch_from_conda[@]}" lightning
  else
    install_torch && make_environment lightning create_over_torch lightning
  fi
}

create_over_torch() {
  local packages='import sysconfig; print(sysconfig.get_path("purelib"))'
  "$cache/torch/bin/python" -m venv "$1" &&
    "$cache/torch/bin/python" -c "$packages" >"$("$1/bin/python" -c "$packages")/torch.pth" &&
    "$1/bin/python" -m pip install --disable-pip-version-check "${@:2}"
}

install_kubernetes() {
  make_environment kubernetes create_with_micromamba "${kubernetes_from_conda[@]}" &&
    make_environment kubeflow create_with_pip "${kubeflow_from_pip[@]}"
}

# Sets $cuda to a folder with bin/nvcc, for which NCCL is at hand too. With CI=true it installs one if there is none.
find_cuda() {
  local nvcc
  nvcc=$(command -v nvcc) && nvcc=$(realpath "$nvcc")
  for cuda in "${CUDA_HOME:-}" "${nvcc%/bin/nvcc}" /usr/local/cuda; do
    [[ -n $cuda && -x $cuda/bin/nvcc && (-f $cuda/include/nccl.h || -f /usr/include/nccl.h) ]] && return
  done
  cuda=$cache/cuda/toolkit
  [[ ${CI:-} != true ]] || make_environment cuda create_toolkit "${cuda_from_pip[@]}"
  [[ -f $cache/cuda/recipe ]] || cuda=
}

# NVIDIA's wheels hold a toolkit's files, less the links by which a linker and nvcc find them.
create_toolkit() {
  create_with_pip "$@" && (
    cd "$1"/lib/python*/site-packages/nvidia/cu13 &&
      ln -s "$PWD" "$1/toolkit" && ln -s lib lib64 && ln -s libcudart.so.13 lib/libcudart.so &&
      ln -s ../../nccl/include/nccl.h include && ln -s ../../nccl/lib/libnccl.so.2 lib && ln -s libnccl.so.2 lib/libnccl.so
  )
}
