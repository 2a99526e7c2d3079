#!/usr/bin/env bash
# Runs the benchmarks, and prints one table. The arguments are the build directory, the Python of
# the peers' environment, and any of the parts below.
set -euo pipefail

here=$(dirname "$0")
build=$1
peers=$2
shift 2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

lscpu | sed -n "s/^Model name: *\(.*\)/Machine: \1, $(nproc) cores/p"
export PATH=$build/benchmarks:$PATH BENCH_NATIVE=$build/benchmarks/libbench_native.so
# Left alone, malloc hands large blocks back to the kernel, and the page faults drown the hook's cost.
export MALLOC_MMAP_THRESHOLD_=$((1 << 30)) MALLOC_TRIM_THRESHOLD_=$((1 << 30))

for part in ${*:-kernels codec libtorch pytorch keras reading}; do
  case $part in
    kernels) bench_kernels ;;
    libtorch) bench_libtorch_steps "$scratch" ;;
    keras) python "$here/keras_steps.py" "$scratch" ;;
    pytorch) "$peers" "$here/pytorch_steps.py" "$scratch" ;;
    codec | reading) "$peers" "$here/$part.py" "$scratch" ;;
    *) echo "unknown benchmark '$part'; docs/performance.md lists them" >&2 && exit 2 ;;
  esac
done | python "$here/table.py"
