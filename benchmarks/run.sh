#!/usr/bin/env bash
# Runs the benchmarks, pinned to one core. The argument is the build directory.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

mnist --out-dir "$scratch/demo" >/dev/null
lscpu | sed -n 's/^Model name: */Processor: /p'
core=$(taskset --cpu-list --pid $$ | grep -o '[0-9]*$')
# Left alone, malloc hands large blocks back to the kernel, and the page faults drown the hook's cost.
export MALLOC_MMAP_THRESHOLD_=$((1 << 30)) MALLOC_TRIM_THRESHOLD_=$((1 << 30))
export OMP_NUM_THREADS=1
taskset --cpu-list "$core" "$1/benchmarks/bench_core" "$scratch" "$scratch/demo"
taskset --cpu-list "$core" python "$(dirname "$0")/python_hook.py" "$scratch" "$1/benchmarks/libplain_read.so"
