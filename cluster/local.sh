#!/usr/bin/env bash
# A Ray head and worker nodes on this machine, on loopback, until Ctrl-C.
#   cluster/local.sh [WORKER_NODES=2] [CPUS_EACH=1]
set -euo pipefail
nodes=${1:-2} cpus=${2:-1} port=${RAY_PORT:-6379} dashboard=${RAY_DASHBOARD_PORT:-8265}

export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_USAGE_STATS_ENABLED=0
export RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-$([ "$(uname)" = Darwin ] && echo lo0 || echo lo)}
ray get-auth-token --generate >/dev/null

# Without a cluster file in its home folder, Ray asks cloud metadata addresses where it is.
mirror=$(mktemp -d)
find "$HOME" -mindepth 1 -maxdepth 1 -name '.*' -exec ln -s {} "$mirror" \;
echo '{}' >"$mirror/ray_bootstrap_config.yaml"

started=()
trap 'kill "${started[@]}" 2>/dev/null; wait; rm -r "$mirror"' EXIT
node() {
  HOME=$mirror ray start --block --node-ip-address 127.0.0.1 "$@" >/dev/null &
  started+=($!)
}

node --head --num-cpus 0 --port "$port" --dashboard-port "$dashboard" --disable-usage-stats
until ray health-check --address "127.0.0.1:$port" 2>/dev/null; do
  kill -0 "${started[0]}"
  sleep 1
done
for n in $(seq "$nodes"); do
  node --address "127.0.0.1:$port" --num-cpus "$cpus" --dashboard-agent-listen-port 0 \
    --min-worker-port $((20000 + 500 * n)) --max-worker-port $((20499 + 500 * n))
done
python - <<PYTHON
import time, ray
ray.init("127.0.0.1:$port", logging_level="ERROR")
while len(ray.nodes()) <= $nodes:
    time.sleep(0.5)
PYTHON
echo "Ray is up. Submit jobs to http://127.0.0.1:$dashboard"
wait
