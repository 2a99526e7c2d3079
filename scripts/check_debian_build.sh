#!/usr/bin/env bash
# Against Debian's own packages: builds and tests the core with no LibTorch, CUDA or Python, and
# then installs the Python package from source.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd -P)
packages=(cmake g++ ninja-build libcli11-dev libfmt-dev libgmock-dev libhdf5-dev libhwy-dev
  libpcre2-dev libxxhash-dev libzstd-dev nlohmann-json3-dev git python3-dev python3-venv
  chromium fonts-dejavu-core) # The last two are for the tests of the report's page.
if ! dpkg -s "${packages[@]}" >/dev/null 2>&1; then
  as_root=$([[ $EUID -eq 0 ]] || echo sudo)
  $as_root apt-get update -qq
  $as_root apt-get install -y -qq --no-install-recommends "${packages[@]}"
fi

export PATH=/usr/bin:/bin
cmake -S "$root" -B "$root/build/debian" -G Ninja --log-level=WARNING -DTENSORTAP_DEVELOPER=ON \
  -DCMAKE_CUDA_COMPILER=OFF -DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON
cmake --build "$root/build/debian" -j "$(nproc)" --target all tests
ctest --test-dir "$root/build/debian" --output-on-failure --no-tests=error -j "$(nproc)"
bash "$root/scripts/check_python_install.sh" /usr/bin/python3 "git+file://$root"
