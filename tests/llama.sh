#!/usr/bin/env bash
# Runs the rig and async-openai examples against llama.cpp, and checks that the tokens charged are
# the server's own counts.
#
#     tests/llama.sh MODEL.gguf [more arguments for llama-server]
#
# LLAMA_SERVER names the program if it is not on the path, and PORT a free port on loopback.
set -euo pipefail
model=$1
shift
url=http://127.0.0.1:${PORT:-18431}
log=$(mktemp)

"${LLAMA_SERVER:-llama-server}" -m "$model" --host 127.0.0.1 --port "${url##*:}" -np 1 -c 4096 \
  --alias gpt-4o --jinja --metrics --no-cache-prompt --no-webui "$@" >"$log" 2>&1 &
server=$!
trap 'kill $server; rm "$log"' EXIT
curl -fs --noproxy '*' --retry 60 --retry-delay 1 --retry-all-errors -o /dev/null "$url/health" || { cat "$log"; exit 1; }

served() { curl -fs --noproxy '*' "$url/metrics" | awk -v name="llamacpp:$1" '$1 == name { print $2 }'; }
charged() { awk -v name="$1:" '$1 == name { sum += $2 } END { print sum }' <<<"$output"; }

for example in rig metered_openai; do
  input=$(served prompt_tokens_total) written=$(served tokens_predicted_total)
  output=$(NO_PROXY=127.0.0.1 OPENAI_BASE_URL=$url/v1 OPENAI_API_KEY=none \
    cargo run -q --manifest-path "$(dirname "$0")/Cargo.toml" --example $example)
  theirs="$(($(served prompt_tokens_total) - input)) in, $(($(served tokens_predicted_total) - written)) out"
  ours="$(charged tokens_input) in, $(charged tokens_output) out"
  echo "$example: $(charged calls) requests; charged $ours; the server counted $theirs"
  [ "$ours" = "$theirs" ]
done
