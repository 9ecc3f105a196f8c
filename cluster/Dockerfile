# docker build -f cluster/Dockerfile -t distrec .
# On Linux, PyPI's torch brings CUDA and Triton, so one image serves CPU and GPU nodes.
FROM python:3.11-slim

# Triton builds its launchers with a C compiler, and KubeRay's probes call wget. Under `ray up`, the
# head reaches its workers with ssh and rsync.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        gcc libc6-dev libgomp1 openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md constraints.txt /opt/distrec/
COPY distrec /opt/distrec/distrec
COPY jobs /opt/distrec/jobs
RUN pip install --no-cache-dir -c /opt/distrec/constraints.txt \
    "/opt/distrec[ray,s3,gcs,serve]" "ray==2.61.0" boto3

# `ray up` mounts the token under the image's HOME, readable by the machine's first user alone.
RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
RUN mkdir .ray
ENV HOME=/home/ray
# NVIDIA's container runtime reads the first two. GKE mounts the driver under /usr/local/nvidia.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
ENV NUMBA_CACHE_DIR=/tmp/distrec-kernels RAY_USAGE_STATS_ENABLED=0
