# ray job submit --working-dir . --runtime-env jobs/runtime-env.yaml -- python -m distrec ...
# The nodes need distrec's libraries, as in cluster/Dockerfile. The upload supplies distrec itself.
excludes:
  - /data/
  - /runs/
  - /sweeps/
  - .git/
  - .venv*/
  - venv/
  - __pycache__/
  - .*_cache/
  - "*.safetensors"
  - "*.parquet"
  - "*.csv"
  - "*.tsv"
  - "*.dat"
  - "*.gz"
  - "*.onnx"
env_vars:
  PYTHONUNBUFFERED: "1"
  NUMBA_CACHE_DIR: /tmp/distrec-kernels  # compiled kernels outlive the upload
  RAY_JOB_STOP_WAIT_TIME_S: "60"  # `ray job stop` leaves time for a checkpoint
