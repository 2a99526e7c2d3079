#!/usr/bin/env bash
# Installs the Python package into a new venv outside the checkout, then captures and analyzes a
# run with it. The arguments are the Python to use, and what to give pip.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd -P)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

"$1" -m venv venv
venv/bin/pip install --quiet "$2"
export PATH=$scratch/venv/bin:$PATH

# With NumPy alone, it reads a trial that the C++ example wrote.
"$root/build/dev/bin/mnist" --out-dir cpp --phases eval >/dev/null
python -c 'import tensortap; assert len(tensortap.create_trial("cpp").tensor("loss").steps()) == 16'

# It writes and analyzes one, too.
python - <<'PYTHON'
import numpy, tensortap._core as core
config = core.HookConfig()
config.out_dir = "numpy"
engine = core.Engine(config)
engine.save_tensor("x", numpy.array([1, numpy.nan]), ["default"])
assert engine.close()
PYTHON
{ trial-analyze numpy || true; } | grep "x has 1 NaN"

# With the project's own Python, PyTorch can be borrowed from the environment and not downloaded.
if [[ $1 == "$root/.env/bin/python" ]]; then
  packages='import site; print(site.getsitepackages()[0])'
  "$1" -c "$packages" >"$(python -c "$packages")/borrowed.pth"
  python "$root/examples/python/pytorch_mnist.py" --out-dir run --epochs 1
  trial-analyze run
fi
