# One image for the head, the workers and the CronJob. From the repository's root:
#   docker build -f deploy/Dockerfile -t REGISTRY/hsiscale:1 .
FROM python:3.11-slim-bookworm

# Ray's autoscaler sets workers up with ssh and rsync, KubeRay probes with wget, GDAL needs expat.
RUN apt-get update \
 && apt-get install -y --no-install-recommends libexpat1 openssh-client rsync wget \
 && rm -rf /var/lib/apt/lists/*

# On Linux, this torch brings its own CUDA libraries. The driver comes from the machine.
RUN pip install --no-cache-dir torch==2.13.0 "ray[data,default,train]==2.61.0" boto3

WORKDIR /app
COPY pyproject.toml README.md LICENSE ./
COPY hsiscale hsiscale
COPY jobs jobs
RUN pip install --no-cache-dir .

RUN useradd --create-home --uid 1000 hsiscale
USER 1000
ENV HOME=/home/hsiscale RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["hsiscale", "--help"]
