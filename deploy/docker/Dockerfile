# From the repository's root:  docker build -f deploy/docker/Dockerfile -t swarmflow .
# For a worker on GPUs, add:   --build-arg SWARMFLOW_CUDA=1 -t swarmflow-cuda
ARG SWARMFLOW_CUDA=

FROM mambaorg/micromamba:2 AS sources
USER root
ENV SWARMFLOW_CACHE=/opt/swarmflow
WORKDIR /src
# The environment has its own layer, which a change to the sources leaves alone.
COPY dev environment.yml ./
COPY scripts/environment.sh scripts/
RUN ./dev run true
COPY . .

FROM sources AS installed
RUN ./dev install /image/usr/local && deploy/docker/copy-libraries.sh "$(cat build/environment)" /image \
  && cp --archive --parents "$(cat build/data-environment)" /image

FROM debian:13-slim AS image
COPY --from=installed /image/opt/swarmflow /opt/swarmflow
COPY --from=installed /image/usr/local/bin /usr/local/bin
COPY --from=installed /image/usr/local/share /usr/local/share

FROM sources AS archive
RUN ./dev package archive

FROM python:3.12-slim AS pytorch
# Choose one whose CUDA the nodes' driver can run.
ARG PYTORCH=torch
RUN pip install --no-cache-dir "$PYTORCH" 'transformers>=5.17,<6' jinja2 polars backports.zstd

FROM pytorch AS backend
RUN apt-get update && apt-get install --yes --no-install-recommends cmake g++ make xz-utils
COPY --from=archive /src/build/package /package
RUN tar -C /opt -xf /package/swarmflow-*.tar.xz && /opt/swarmflow/bin/swarmflow-build-backend

FROM pytorch AS image-cuda
COPY --from=backend /opt/swarmflow /opt/swarmflow
# The NVIDIA container runtime adds the driver's libraries to a container that has a GPU. GKE only mounts them.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
  PATH=/opt/swarmflow/bin:/usr/local/nvidia/bin:$PATH

FROM image${SWARMFLOW_CUDA:+-cuda}
RUN useradd --uid 10001 --user-group --no-create-home swarmflow \
  && install -d -o swarmflow -g swarmflow /shared
USER 10001:10001
WORKDIR /shared
EXPOSE 7433
CMD ["swarmctl", "--help"]
