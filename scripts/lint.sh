# shellcheck shell=bash disable=SC2154 # Part of ./dev, which sets $root, $build, $cache and the package lists.
# ./dev lint. Every checker runs even after one has failed, and a warning is a failure.

# check NAME ARRAY COMMAND...: runs COMMAND on the files in ARRAY, if there are any, and notes a failure.
check() {
  local -n checked=$2
  local started=$SECONDS
  ((${#checked[@]} > 0)) || return 0
  "${@:3}" "${checked[@]}" || failed+=("$1")
  say "$1: ${#checked[@]} files, $((SECONDS - started)) s"
}

run_clang_tidy() {
  local file files=() build=$build/lint # Its own, since clang cannot read GCC's precompiled headers.
  configure_with_tests -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
  for file; do
    if [[ -z $cuda && ($file == tests/*/nccl/*.[ch] || $file == */dlrun/nccl.h) ]]; then
      say "clang-tidy skips $file, which needs CUDA and NCCL"
    else
      files+=("$file")
    fi
  done
  ((${#files[@]} > 0)) || return 0
  # The tests build their MPI programs with mpicc, so CMake does not know where mpi.h is.
  C_INCLUDE_PATH=$(pkgconf --variable=includedir ompi-c) \
    "$cache/tools/bin/python" "$root/scripts/tidy.py" "$build" "${files[@]}"
}

run_mypy() {
  local interpreter=$cache/lightning/bin/python
  install_lightning && "$cache/tools/bin/mypy" --cache-dir "$cache/mypy" --python-executable "$interpreter" \
    --python-version "$("$interpreter" -c 'import sys; print(*sys.version_info[:2], sep=".")')" "$@"
}

# shellcheck disable=SC2034 # check reads the arrays by name.
lint() {
  local file listing files=() failed=() cpp=() compiled=() python=() typed=() typed_apart=() shell=() man=()
  install_packages "${build_packages[@]}" "${unit_test_packages[@]}" "${lint_packages[@]}"
  install_tools
  for file; do
    [[ -f $file ]] || die "$file is not a file"
    files+=("$(realpath --relative-base="$root" "$file")")
  done
  cd "$root" || return
  if (($# == 0)); then
    listing=$(git -c core.quotePath=false ls-files --cached --others --exclude-standard)
    mapfile -t files <<<"$listing"
  fi

  for file in "${files[@]}"; do
    [[ -f $file && ! -L $file ]] || continue
    case $file in
      *.cpp | *.c) cpp+=("$file") compiled+=("$file") ;;
      # In a full run, a header is checked through the files that include it.
      *.hpp | *.h) cpp+=("$file"); (($# == 0)) || compiled+=("$file") ;;
      *.cu) cpp+=("$file") ;;
      tests/*.py) python+=("$file") ;;
      env/hooks/sitecustomize.py) python+=("$file") typed_apart+=("$file") ;; # mypy takes each module's name once.
      *.py) python+=("$file") typed+=("$file") ;;
      man/*.[1-9] | man/*.[1-9].in) man+=("$file") ;;
      *.sh | *.bash) shell+=("$file") ;;
      *) if head -n 1 "$file" | grep -qE '^#!.*[/ ](ba)?sh$'; then shell+=("$file"); fi ;;
    esac
  done

  check clang-format cpp clang-format --dry-run --Werror
  check "ruff check" python "$cache/tools/bin/ruff" check --quiet
  check "ruff format" python "$cache/tools/bin/ruff" format --quiet --diff
  check shellcheck shell shellcheck --external-sources
  check mandoc man mandoc -T lint -W warning
  check mypy typed run_mypy
  check mypy typed_apart run_mypy
  check clang-tidy compiled run_clang_tidy
  ((${#failed[@]} == 0)) || die "lint failed:$(printf ' [%s]' "${failed[@]}")"
}
