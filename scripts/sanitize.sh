#!/usr/bin/env bash
# Builds the core with clang's sanitizers, and runs in it one of:
#   address        the core's tests, under ASan and UBSan
#   thread         the tests of the pipeline and the reader's threads, under TSan
#   fuzz ARGS...   each fuzzer, with these arguments for libFuzzer
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd -P)
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# build NAME SANITIZERS TARGETS...
build() {
  build=$root/build/$1
  local toolchain rpath=-Wl,-rpath,$CONDA_PREFIX/lib,-rpath-link,$CONDA_PREFIX/lib
  toolchain="--sysroot=$("$CXX" -print-sysroot) -B$CONDA_PREFIX/bin -L$CONDA_PREFIX/lib"
  toolchain+=" --gcc-install-dir=$(dirname "$("$CXX" -print-libgcc-file-name)") -Qunused-arguments"
  [[ -f $build/build.ninja ]] ||
    cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING -DTENSORTAP_DEVELOPER=ON \
      -DTENSORTAP_SANITIZE="$2" -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER=clang++-22 \
      -DCMAKE_CXX_FLAGS="$toolchain -w" -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
      -DCMAKE_EXE_LINKER_FLAGS="$rpath" -DCMAKE_SHARED_LINKER_FLAGS="$rpath" -DCMAKE_CUDA_COMPILER=OFF \
      -DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON
  ninja -C "$build" -j "$jobs" --quiet "${@:3}"
}

# run_tests PATTERN FILTER: the test programs that match, and in them the tests that pass the filter.
run_tests() {
  GTEST_FILTER=$2 ctest --test-dir "$build" -R "$1" -j "$jobs" --output-on-failure --no-tests=error
}

# These measure time and the heap, both of which a sanitizer changes.
measuring='Kills.*:Memory.ItAndOpenFiles*'
export UBSAN_OPTIONS=print_stacktrace=1
case $1 in
  address)
    build address address,undefined,fuzzer-no-link tests
    # A forked child abandons its parent's hook on purpose.
    run_tests . "-$measuring:*AForkedChildNeither*"
    ASAN_OPTIONS=detect_leaks=0 run_tests hook '*AForkedChildNeither*'
    ;;
  thread)
    build thread thread test_trial test_hook test_reliability
    # Left out: long tests with one thread, and a signal to a child that was forked among threads,
    # which TSan does not deliver.
    run_tests 'trial|hook|reliability' \
      "-$measuring:Crash.*:Damage.*:Stranger.*:Disk.AFailureOfAny*:*EndsAForkedChild*"
    ;;
  fuzz)
    build address address,undefined,fuzzer-no-link fuzzers
    for seeds in "$root"/tests/fuzz/seeds/*; do
      name=$(basename "$seeds")
      mkdir -p "$build/corpus/$name"
      "$build/bin/fuzz_$name" -timeout=60 -artifact_prefix="$build/$name-" "${@:2}" \
        "$build/corpus/$name" "$seeds" 2>"$build/$name.log" || { tail -n 60 "$build/$name.log" && exit 1; }
      echo "$name: $(tail -n 1 "$build/$name.log")"
    done
    ;;
  *) echo "sanitize.sh: unknown command '$1'; choose from address, thread, fuzz" >&2 && exit 2 ;;
esac
