# shellcheck shell=bash disable=SC2154 # Part of ./dev, which sets $root and $cache.
# The Python environments of tests/frameworks, and the command that runs its whole matrix.

# JAX is not pinned, since each release suits few Pythons.
frameworks_from_pip=(pytorch-ignite==0.5.5 accelerate==1.13.0 jax mpi4py==4.1.2 tensorboard==2.22.0)
mpich_from_pip=(mpich==5.0.2) # Debian's sometimes hangs in MPI_Finalize, under any launcher.
deepspeed_from_pip=(deepspeed==0.19.8)
transformers_from_pip=(transformers==5.27.1 accelerate==1.13.0)
old_transformers_from_pip=(transformers==4.57.3 accelerate==1.12.0) # Of a year before.
ft_launcher_from_pip=(nvidia-resiliency-ext==0.7.1 defusedxml nvidia-ml-py psutil grpcio grpcio-tools httpx pydantic
  pydantic-settings)
tensorflow_from_pip=(tensorflow-cpu==2.21.0)
horovod_from_conda=(horovod=0.28.1 'pytorch-cpu=2.1' 'numpy<2' 'setuptools<70' pip wheel)
horovod_from_source=(horovod==0.28.1)

# create_over NAME PREFIX ARG...: a virtual environment that sees the packages of $cache/NAME, and those from pip.
create_over() {
  local folders='import sys; print("\n".join(path for path in sys.path if path.endswith("site-packages")))'
  local own='import sysconfig; print(sysconfig.get_path("purelib"))'
  "$cache/$1/bin/python" -m venv --without-pip "$2" &&
    "$cache/$1/bin/python" -c "$folders" >"$("$2/bin/python" -c "$own")/base.pth" &&
    "$2/bin/python" -m pip install --disable-pip-version-check "${@:3}"
}

create_over_lightning() { create_over lightning "$@"; }

# conda-forge's Horovod has MPI only. Without optimisation, this build takes four minutes of one core.
create_horovod_with_gloo() (
  source=$(mktemp --directory) || exit
  trap 'rm -rf "$source"' EXIT
  "$cache/horovod/bin/python" -m pip download --no-deps --no-build-isolation --dest "$source" "$2" &&
    tar --extract --strip-components=1 --directory "$source" --file "$source"/horovod-*.tar.gz || exit
  # Its last release predates PyTorch's need for C++17.
  # shellcheck disable=SC2016 # CMake expands it.
  echo 'set_source_files_properties(${PYTORCH_SOURCES} PROPERTIES COMPILE_OPTIONS -std=c++17)' \
    >>"$source/horovod/torch/CMakeLists.txt"
  HOROVOD_WITH_GLOO=1 HOROVOD_WITH_PYTORCH=1 HOROVOD_WITHOUT_MPI=1 HOROVOD_WITHOUT_TENSORFLOW=1 \
    HOROVOD_WITHOUT_MXNET=1 HOROVOD_DEBUG=1 MAKEFLAGS=-j$(nproc) \
    create_over horovod "$1" --ignore-installed --no-deps --no-build-isolation "$source"
)

# The share that ./dev test runs.
install_frameworks() {
  install_lightning && make_environment frameworks create_over_lightning "${frameworks_from_pip[@]}" &&
    make_environment mpich create_over_lightning "${mpich_from_pip[@]}" &&
    make_environment transformers create_over_lightning "${transformers_from_pip[@]}"
}

# NVIDIA's wheel asks for a newer glibc than its launcher needs, and for packages that only its other parts use.
create_ft_launcher() {
  create_over transformers "$1" "${@:3}" &&
    "$1/bin/python" -m pip install --disable-pip-version-check --no-deps --only-binary=:all: \
      --platform "manylinux_2_39_$(uname -m)" --target "$(echo "$1"/lib/python*/site-packages)" "$2"
}

install_for_recovery_benchmarks() {
  install_lightning && make_environment transformers create_over_lightning "${transformers_from_pip[@]}" &&
    make_environment ft-launcher create_ft_launcher "${ft_launcher_from_pip[@]}"
}

install_horovod() {
  command -v micromamba >/dev/null || return
  make_environment horovod create_with_micromamba "${horovod_from_conda[@]}" &&
    make_environment horovod-gloo create_horovod_with_gloo "${horovod_from_source[@]}"
}

install_other_savers() {
  make_environment deepspeed create_over_lightning "${deepspeed_from_pip[@]}" || say "going on without DeepSpeed"
  make_environment old-transformers create_over_lightning "${old_transformers_from_pip[@]}" ||
    say "going on without the older Transformers"
}

# What --setup and --wrap are tried with.
install_user_tools() {
  command -v micromamba >/dev/null && make_environment user-tools create_with_micromamba conda lmod py-spy
}

test_recovery() {
  prepare_tests
  install_other_savers
  run_pytest "$root/tests/recovery/slow_campaign.py" "$@"
}

# Its jobs mostly wait.
test_hangs() {
  prepare_tests
  export DLRUN_HANG_RUNS=${DLRUN_HANG_RUNS:-250}
  run_pytest "$root/tests/collectives/test_campaign.py" --numprocesses $(($(nproc) * 4)) --dist worksteal "$@"
}

test_frameworks() {
  prepare_tests
  install_other_savers
  make_environment tensorflow create_over_lightning "${tensorflow_from_pip[@]}" || say "going on without TensorFlow"
  install_horovod || say "going on without Horovod, or without its Gloo build; it needs micromamba"
  run_pytest "$root/tests/frameworks/whole_matrix.py" "$@"
}

# conda-forge's small build lags by some releases, so this takes pip's, which brings CUDA: some 6 GB.
install_newest_torch() {
  local release
  install_tools
  release=$("$cache/tools/bin/python" -m pip index versions torch 2>/dev/null | sed -n '1s/^torch (\(.*\))$/\1/p')
  [[ -n $release ]] || die "pip did not tell PyTorch's newest release; try pip index versions torch"
  make_environment newest-torch create_with_pip "torch==$release" numpy
}

test_newest_torch() {
  prepare_tests
  install_newest_torch
  export DLRUN_TORCH=newest-torch
  cd "$root" || return
  run_pytest --torch --numprocesses "$(nproc)" "$@"
}
