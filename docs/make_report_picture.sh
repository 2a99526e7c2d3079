#!/usr/bin/env bash
# Makes report.png again. It needs Chromium: ./dev run bash docs/make_report_picture.sh
set -euo pipefail
docs=$(cd "$(dirname "$0")" && pwd -P)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

python "$docs/../examples/python/faulty_mnist.py"
chromium --headless --no-sandbox --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=profile \
  --hide-scrollbars --window-size=1100,1050 --screenshot="$docs/report.png" runs/faulty_mnist.html
