# CUDA:                 docker build -t cracksys .
# CPU, with training:   docker build -t cracksys:cpu --build-arg EXTRAS=train,cluster \
#                           --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu .
# CPU, without torch:   docker build -t cracksys:scan --build-arg EXTRAS=cluster .
# PyTorch's wheels include the CUDA libraries and the host provides the driver, so no CUDA base image is needed.
FROM python:3.14-slim-trixie

ARG EXTRAS="gpu,train,cluster"
ARG TORCH_INDEX=""
ENV PIP_NO_CACHE_DIR=1 \
    HF_HOME=/opt/huggingface

# KubeRay's health probes call wget. `ray up` copies files with rsync, and the head sets up its workers over SSH.
# GDAL's wheel needs libexpat, and PyTorch's needs libgomp.
# The launcher mounts the token in ~/.ray, which Docker would otherwise create as root.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 libgomp1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 cracksys \
    && install --directory --owner cracksys --group cracksys /home/cracksys/.ray

COPY pyproject.toml README.md /src/
COPY infra/constraints.txt infra/install.sh /src/infra/
COPY cracksys /src/cracksys
RUN sh /src/infra/install.sh && rm -rf /src
COPY infra/retry.sh /usr/local/bin/cracksys-retry
RUN chmod 755 /usr/local/bin/cracksys-retry

# GKE mounts the driver's libraries in /usr/local/nvidia/lib64. NVIDIA_VISIBLE_DEVICES is not set here, because on
# Kubernetes that would expose a node's GPUs to pods that request none.
ENV HF_HUB_OFFLINE=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/cracksys
CMD ["cracksys", "--help"]
