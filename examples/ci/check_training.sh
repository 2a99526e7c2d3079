#!/usr/bin/env bash
# A CI job: trains briefly, and fails if a rule fires or an assertion breaks. It leaves the trial
# and the results in the new directory that its argument names.
set -euo pipefail
here=$(dirname "$0")
results=${1:-results}

python "$here/../python/pytorch_mnist.py" --epochs 1 --out-dir "$results/trial"

status=0
trial-analyze "$results/trial" --format junit >"$results/rules.xml" || status=$?
trial-analyze assert "$results/trial" --file "$here/assertions.txt" --format junit \
  >"$results/assertions.xml" || status=$?
exit $status
