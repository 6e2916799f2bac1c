# From the checkout's root:  docker build --file docker/Dockerfile --target cpu --tag nerdist:cpu .
FROM python:3.14-slim-trixie AS base
ENV RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled:// \
    MLFLOW_DISABLE_TELEMETRY=true \
    DO_NOT_TRACK=1 \
    MLFLOW_MODEL_CATALOG_URI="" \
    NERDIST_STORAGE=/storage \
    UV_SYSTEM_PYTHON=1 \
    UV_NO_CACHE=1
# Ray's head asks cloud metadata addresses where it runs, unless it finds ray_bootstrap_config.yaml in its home.
RUN pip install --no-cache-dir "uv>=0.14,<1" \
    && useradd --create-home --uid 1000 nerdist \
    && install --directory --owner nerdist /storage /artifacts \
    && echo "{}" > /home/nerdist/ray_bootstrap_config.yaml
WORKDIR /storage
CMD ["nerdist", "--help"]

# Torch brings its own CUDA libraries. The host needs NVIDIA's driver 580 or newer.
# Triton needs a C compiler when it runs.
FROM base AS cuda
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && uv pip install torch==2.16.0
RUN --mount=target=/src,rw uv pip install "/src[transformers,search,s3]" "ray[default]==2.61.0" psycopg2-binary
USER 1000

FROM base AS cpu
RUN uv pip install --torch-backend cpu torch==2.16.0
RUN --mount=target=/src,rw uv pip install "/src[transformers,search,s3]" "ray[default]==2.61.0" psycopg2-binary
USER 1000
