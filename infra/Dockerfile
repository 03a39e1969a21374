# From the repository's root:
#   docker build -f infra/Dockerfile --target cpu -t etch:cpu .
#   docker build -f infra/Dockerfile --target cuda -t etch:cuda .
FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all: PIP_CONSTRAINT=/opt/constraints.txt
# Prefect's own commands read these before any code of ours can set them.
ENV DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false
# The installed package is read-only to the user who runs it.
ENV NUMBA_CACHE_DIR=/home/etch/.cache/numba PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/etch/.cache/prefect-ui
COPY constraints.txt /opt/constraints.txt
RUN useradd --create-home --uid 1000 etch
WORKDIR /home/etch

FROM base AS wheel
COPY pyproject.toml README.md /source/
COPY etch_core /source/etch_core
COPY tasks /source/tasks
COPY flows /source/flows
RUN pip wheel --no-deps --wheel-dir /wheels /source

# PyPI's torch brings the CUDA libraries. The host needs only the driver and the NVIDIA Container Toolkit.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install /wheels/*.whl
USER 1000
CMD ["etch", "--help"]

FROM base AS cpu
RUN pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install /wheels/*.whl
USER 1000
CMD ["etch", "--help"]
