#!/usr/bin/env bash
# Run a real model, mend the grader, and grade again with no engine. It works on a copy, in runs/demo or in $1.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
copy=${1:-$here/../../runs/demo}
rm -rf "$copy/runs"
mkdir -p "$copy"
cp "$here"/{eval.toml,tasks.jsonl,grader.py,mended_grader.py} "$copy"
cd "$copy"

step() {
  printf '\n# %s\n$ %s\n' "$1" "${*:2}"
  "${@:2}"
}

step "What would a run do? This writes nothing." owed plan eval.toml
step "Launch the model on the CPU, and buy the answers." owed run eval.toml
step "The grader was too strict. Mend it." cp mended_grader.py grader.py
step "Only the grades are owed, so no engine is needed." owed plan eval.toml
step "The same command does just that." owed run eval.toml
