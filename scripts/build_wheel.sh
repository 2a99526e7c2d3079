#!/usr/bin/env bash
# Builds a wheel that bundles its libraries, into the directory given.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd -P)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The environment's C++ library is newer than most systems', so it is linked in and kept hidden.
LDFLAGS="-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL" CMAKE_CXX_COMPILER_LAUNCHER=ccache \
  python -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$scratch" \
  --config-settings=build-dir="$root/build/wheel" "$root"
export LD_LIBRARY_PATH=$CONDA_PREFIX/lib
python "$root/scripts/add_wheel_licenses.py" "$scratch"/*.whl
# auditwheel renames the libraries that it copies, so h5py's HDF5 and this one never meet.
# The toolchain's start-up code is marked x86-64-v2, which NumPy needs as well.
auditwheel repair --disable-isa-ext-check --wheel-dir "$1" "$scratch"/*.whl
