#!/usr/bin/env bash
# Runs the rig and async-openai examples, and a Python script under `cycles run`, against llama.cpp.
# It checks that the tokens charged are the server's own counts.
#
#     tests/llama.sh MODEL.gguf [more arguments for llama-server]
#
# LLAMA_SERVER names the program if it is not on the path, and PORT a free port on loopback. PYTHON
# names a Python that has the packages in tests/clients/requirements.txt.
set -euo pipefail
model=$1
shift
url=http://127.0.0.1:${PORT:-18431}
tests=$(cd "$(dirname "$0")" && pwd)
cycles=${CARGO_TARGET_DIR:-$tests/../target}/debug/cycles
scratch=$(mktemp -d)
log=$scratch/log

"${LLAMA_SERVER:-llama-server}" -m "$model" --host 127.0.0.1 --port "${url##*:}" -np 1 -c 4096 \
  --alias gpt-4o --jinja --metrics --no-cache-prompt --no-webui "$@" >"$log" 2>&1 &
server=$!
trap 'kill $server; rm -r "$scratch"' EXIT
curl -fs --noproxy '*' --retry 60 --retry-delay 1 --retry-all-errors -o /dev/null "$url/health" || { cat "$log"; exit 1; }

served() { curl -fs --noproxy '*' "$url/metrics" | awk -v name="llamacpp:$1" '$1 == name { print $2 }'; }
charged() { awk -v name="$1:" '$1 == name { sum += $2 } END { print sum }' <<<"$output"; }

example() {
  NO_PROXY=127.0.0.1 OPENAI_BASE_URL=$url/v1 OPENAI_API_KEY=none \
    cargo run -q --manifest-path "$tests/Cargo.toml" --example "$1"
}

# Prints the run's summary as the examples print theirs.
python_script() {
  cargo build -q --manifest-path "$tests/../Cargo.toml" -p cycles-runtime --features cli
  (cd "$scratch" && env -i PATH="$PATH" HOME="$scratch" OPENAI_BASE_URL="$url/v1" OPENAI_API_KEY=none \
    ANTHROPIC_BASE_URL="$url" ANTHROPIC_API_KEY=none GOOGLE_GEMINI_BASE_URL="$url" \
    "$cycles" run --limit '$1' -- "${PYTHON:-python3}" "$tests/clients/llama.py" >/dev/null 2>summary) ||
    { cat "$scratch/summary" >&2; return 1; }
  tr -d , <"$scratch/summary" |
    awk '/ tokens in / { print "calls:", $3; print "tokens_input:", $(NF - 4); print "tokens_output:", $(NF - 1) }'
}

for program in "example rig" "example metered_openai" python_script; do
  input=$(served prompt_tokens_total) written=$(served tokens_predicted_total)
  output=$($program)
  theirs="$(($(served prompt_tokens_total) - input)) in, $(($(served tokens_predicted_total) - written)) out"
  ours="$(charged tokens_input) in, $(charged tokens_output) out"
  echo "$program: $(charged calls) requests; charged $ours; the server counted $theirs"
  [ "$ours" = "$theirs" ]
done
