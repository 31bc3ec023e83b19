# From the root of a clone: docker build --file deploy/Dockerfile --tag artifacts-server .

FROM python:3.11-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends g++
WORKDIR /src
COPY pyproject.toml README.md ./
COPY artifacts_server artifacts_server
# hnswlib would otherwise be compiled for the processor that builds the image.
RUN python3 -m venv /opt/artifacts && HNSWLIB_NO_NATIVE=1 /opt/artifacts/bin/pip install --no-cache-dir '.[agents,cluster]'

FROM python:3.11-slim-bookworm
RUN apt-get update && apt-get install --yes --no-install-recommends git ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /data artifacts \
    && install -d -o artifacts -g artifacts /data /bucket
COPY --from=build /opt/artifacts /opt/artifacts
ENV PATH=/opt/artifacts/bin:$PATH ARTIFACTS_HOST=0.0.0.0 ARTIFACTS_DATA=/data/namespaces
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8418
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python3", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ.get('ARTIFACTS_PORT', 8418))); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
# tini reaps what a killed git leaves behind.
ENTRYPOINT ["tini", "--", "artifacts"]
CMD ["serve"]
