# shellcheck shell=bash disable=SC2154 # Part of ./dev, which sets $root, $build, $cache and the package lists.
# ./dev fuzz, ./dev test-unit and ./dev test-sanitizers. They build with clang, in folders inside the usual build.

# configure_for_clang FLAGS OPTION...
configure_for_clang() {
  install_packages "${build_packages[@]}" "${unit_test_packages[@]}" "${sanitizer_packages[@]}"
  CI='' unit_tests=ON configure_with_tests -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_C_FLAGS_DEBUG="$1" -DCMAKE_CXX_FLAGS_DEBUG="$1" "${@:2}"
}

fuzz() {
  local build=$build/fuzz seconds=20 known target targets=() failed=() word
  for word; do
    if [[ $word =~ ^[1-9][0-9]*$ ]]; then seconds=$word; else targets+=("$word"); fi
  done
  configure_for_clang "-O1 -g1" -DDLRUN_FUZZ=ON
  cmake --build "$build" --target fuzz_parsers
  known=$(DLRUN_FUZZ_TARGET='' "$build/tests/fuzz_parsers")
  ((${#targets[@]} > 0)) || mapfile -t targets <<<"$known"
  for target in "${targets[@]}"; do
    grep -qxF -- "$target" <<<"$known" || die "\"$target\" is not a fuzz target; they are: ${known//$'\n'/ }"
  done
  for target in "${targets[@]}"; do
    local folders=("$build/corpus/$target") log=$build/$target.log
    mkdir -p "${folders[0]}" "$build/findings"
    [[ ! -d $root/tests/fuzz/regressions/$target ]] || folders+=("$root/tests/fuzz/regressions/$target")
    if DLRUN_FUZZ_TARGET=$target "$build/tests/fuzz_parsers" "${folders[@]}" -max_total_time="$seconds" -max_len=10000 \
      -timeout=30 -print_funcs=0 -malloc_limit_mb=256 -artifact_prefix="$build/findings/$target-" >"$log" 2>&1; then
      say "$target: $(tail -n 1 "$log")"
    else
      grep -vE '^#[0-9]+\s' "$log" >&2
      failed+=("$target")
    fi
  done
  ((${#failed[@]} == 0)) || die "failed: ${failed[*]}; the inputs are in $build/findings"
}

# build_sanitized TARGET
build_sanitized() {
  configure_for_clang "-O0 -g1" -DDLRUN_SANITIZE=ON
  CCACHE_DEPEND=1 cmake --build "$build" --target "$1" # On a miss, ccache then does not preprocess the file first.
  rm -rf "$build/reports"
  mkdir -m 777 "$build/reports" # Some tests run dlrun as another user.
}

# The simulator is many times slower here, so it runs a sample of its schedules.
run_sanitized_unit_tests() {
  ASAN_OPTIONS=detect_leaks=1 DLRUN_SIM_PERCENT=${DLRUN_SIM_PERCENT:-1} \
    ctest --test-dir "$build" --output-on-failure --no-tests=error --parallel "$(nproc)" "$@"
}

# UBSan goes on after a report, so a test can pass and still have made one.
fail_on_sanitizer_reports() {
  local reports
  mapfile -t reports < <(find "$build/reports" -type f)
  ((${#reports[@]} > 0)) || return 0
  tail -v -n +1 "${reports[@]}" >&2 || as_root tail -v -n +1 "${reports[@]}" >&2
  die "the sanitizers made ${#reports[@]} reports; they are in $build/reports"
}

test_unit() {
  local build=$build/sanitized status=0
  build_sanitized unit_tests
  run_sanitized_unit_tests "$@" || status=1
  fail_on_sanitizer_reports
  return $status
}

test_sanitizers() {
  local build=$build/sanitized status=0
  install_packages "${test_packages[@]}"
  install_tools
  build_sanitized all
  export DLRUN_BUILD_DIR=$build
  cd "$root" || return
  if (($# == 0)); then
    run_sanitized_unit_tests || status=1
    set -- tests/e2e --numprocesses "$(nproc)" --dist worksteal
  fi
  run_pytest --sanitized "$@" || status=1
  fail_on_sanitizer_reports
  return $status
}
