#!/usr/bin/env bash
# Runs every linter. The argument is a configured build directory.
set -euo pipefail

git ls-files -z --cached --others --exclude-standard '*.cpp' '*.hpp' '*.cu' '*.cuh' |
  xargs -0 clang-format --dry-run --Werror
ruff format --check --quiet
ruff check --quiet
# The package is checked in the build tree, where its native module has a stub.
MYPYPATH=$1/python mypy --no-error-summary --package tensortap
MYPYPATH=$1/python mypy --no-error-summary scripts examples/python benchmarks

# clang-tidy must read the headers of the compiler that builds the project, and not the system's.
sysroot=$("$CXX" -print-sysroot)
gcc_dir=$(dirname "$("$CXX" -print-libgcc-file-name)")
python - "$1/compile_commands.json" <<'PYTHON' |
import json, sys
files = (entry["file"] for entry in json.load(open(sys.argv[1])))
ours = (file for file in files if not file.startswith(sys.prefix))  # nanobind comes as source.
# clang cannot take nvcc's command line. The kernel's arithmetic is checked through its host build.
print(*(file for file in ours if not file.endswith(".cu")), sep="\0", end="")
PYTHON
  xargs -0 -n 1 -P "$(nproc)" clang-tidy --quiet -p "$1" --config-file=.clang-tidy \
    --extra-arg=--sysroot="$sysroot" --extra-arg=--gcc-install-dir="$gcc_dir" \
    --extra-arg=-idirafter"$gcc_dir/include" --extra-arg=-isystem"$CONDA_PREFIX/include" \
    --extra-arg=-w --extra-arg=-Qunused-arguments --extra-arg=-DHWY_COMPILE_ONLY_STATIC
echo "lint: clean"
