# One image for servers, workers and the pods of tasks. Both bases must be the same release of Debian.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends libpq-dev pkg-config
WORKDIR /source
COPY . .
RUN cargo build --release --locked && cp target/release/dagwind /dagwind

FROM ${RUNTIME_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libpq5 python3 python3-venv tini tzdata \
    && rm -r /var/lib/apt/lists/*
# uv builds the environments that bundles ask for. A pod is too short-lived for that, and uses this one as it is.
ARG PYTHON_PACKAGES="kubernetes"
RUN python3 -m venv /opt/python \
    && /opt/python/bin/pip install --no-cache-dir uv 'pendulum>=3' 'Jinja2>=3.1' python-dateutil ${PYTHON_PACKAGES} \
    && ln -s /opt/python/bin/uv /usr/local/bin/uv
RUN useradd --uid 10001 --create-home --home-dir /var/lib/dagwind dagwind
COPY --from=build /dagwind /usr/local/bin/dagwind
COPY deploy/entrypoint /usr/local/bin/entrypoint

# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /var/lib/dagwind
ENV HOME=/var/lib/dagwind \
    DAGWIND_HOME=/var/lib/dagwind \
    DAGWIND_LISTEN=0.0.0.0:8080 \
    DAGWIND_GRPC_LISTEN=0.0.0.0:50051
EXPOSE 8080 50051
# tini reaps what tasks leave behind.
ENTRYPOINT ["tini", "--", "entrypoint"]
CMD ["serve"]
