#!/usr/bin/env bash
# Runs the benchmark's section `proxy`. It fetches LiteLLM and Debian's nginx into the target directory,
# and then runs everything in a network namespace that has only loopback.
source "$(dirname "$0")/../../.ci/common"

export CYCLES_BIN=$target/release/cycles
export CYCLES_LITELLM=$target/litellm-proxy/bin/litellm
export CYCLES_NGINX=$target/nginx/usr/sbin/nginx
if [ ! -x "$CYCLES_LITELLM" ]; then
  step python3 -m venv "$target/litellm-proxy"
  step "$target/litellm-proxy/bin/pip" install --quiet --only-binary :all: 'litellm[proxy]==1.108.22'
fi
# The package is only unpacked, since installing it starts a server.
if [ ! -x "$CYCLES_NGINX" ]; then
  mkdir -p "$target/nginx"
  (cd "$target/nginx" && step apt-get download nginx && dpkg -x ./*.deb .)
fi
step cargo build --release -p cycles-runtime --features cli
step cargo build --release --manifest-path tests/peer/Cargo.toml --bin bench

ulimit -n 4096
step unshare --map-root-user --net sh -c 'ip link set lo up && exec "$0" proxy' "$target/release/bench"
