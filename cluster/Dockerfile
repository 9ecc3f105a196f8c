# docker build -f cluster/Dockerfile -t distrec .
# On Linux, PyPI's torch brings CUDA and Triton, so one image serves CPU and GPU nodes.
FROM python:3.11-slim

# Triton builds its launchers with a C compiler, and KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev libgomp1 procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md constraints.txt /opt/distrec/
COPY distrec /opt/distrec/distrec
COPY jobs /opt/distrec/jobs
RUN pip install --no-cache-dir -c /opt/distrec/constraints.txt "/opt/distrec[ray,s3,gcs]" "ray==2.61.0"

RUN useradd --create-home ray
USER ray
WORKDIR /home/ray
ENV NUMBA_CACHE_DIR=/tmp/distrec-kernels RAY_USAGE_STATS_ENABLED=0
