# From the repository's root:  docker build -f deploy/docker/Dockerfile -t swarmflow .
# For a worker on GPUs, add:   --build-arg SWARMFLOW_CUDA=1 -t swarmflow-cuda
FROM mambaorg/micromamba:2 AS build
ARG SWARMFLOW_CUDA=
USER root
ENV SWARMFLOW_CACHE=/opt/swarmflow
WORKDIR /src
# The environment has its own layer, which a change to the sources leaves alone.
COPY dev environment.yml environment-cuda.yml ./
COPY scripts/environment.sh scripts/
RUN ./dev run true
COPY . .
RUN ./dev install /image/usr/local && deploy/docker/copy-libraries.sh "$(cat build/environment)" /image \
  && cp --archive --parents "$(cat build/data-environment)" /image

FROM debian:13-slim
RUN useradd --uid 10001 --user-group --no-create-home swarmflow \
  && install -d -o swarmflow -g swarmflow /shared
COPY --from=build /image/opt/swarmflow /opt/swarmflow
COPY --from=build /image/usr/local/bin /usr/local/bin
COPY --from=build /image/usr/local/share /usr/local/share
# The NVIDIA container runtime adds the driver's libraries to a container that has a GPU.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /shared
EXPOSE 7433
CMD ["swarmctl", "--help"]
