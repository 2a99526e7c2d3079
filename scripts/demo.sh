#!/usr/bin/env bash
# Trains twice, once with a fault, and analyzes both trials. The argument is where they go.
set -euo pipefail

runs=$(realpath --canonicalize-missing --relative-base=. "$1")
rm -rf "$runs/healthy" "$runs/faulty"

run() {
  printf '\n$ %s\n' "$*"
  "$@"
}

run mnist --out-dir "$runs/healthy"
run trial-analyze "$runs/healthy"

printf '\nNow the same run, but one pixel of one image at training step 100 is infinite.\n'
run mnist --out-dir "$runs/faulty" --fault bad-pixel --epochs 2 --phases train,eval
status=0
run trial-analyze "$runs/faulty" || status=$?
if [[ $status -ne 1 ]]; then
  echo "trial-analyze should have exited with 1, not $status" >&2
  exit 1
fi

printf '\nLook further with:\n'
printf '  ./dev run trial-analyze %s\n' "ls $runs/healthy" "show $runs/faulty gradient/Net_hidden.weight"
