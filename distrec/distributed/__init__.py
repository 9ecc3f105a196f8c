"""The only part of distrec that imports Ray: clusters, Train workers, Data ingest and Tune."""

import os

from distrec.errors import require

# Ray reads these as it is imported, and the processes that it starts inherit them.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("RAY_DATA_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
# After a node is lost, an elastic job waits this long for it before it tries with fewer workers.
os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "5")
require("ray", "ray")
