# Three nodes on PostgreSQL and a bucket. docs/cluster.md says how to start it.
name: artifacts-cluster

services:
  artifacts:
    extends: {file: compose.yaml, service: artifacts}
    deploy: {replicas: 3}
    depends_on:
      database: {condition: service_healthy}
    environment:
      ARTIFACTS_ADMIN_TOKEN: ${ARTIFACTS_ADMIN_TOKEN:?set ARTIFACTS_ADMIN_TOKEN}
      ARTIFACTS_DATABASE_URL: postgresql://artifacts@database/artifacts
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
      # A shared volume, unless you name a real bucket.
      ARTIFACTS_BUCKET_URL: ${ARTIFACTS_BUCKET_URL:-file:///bucket}
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
      AWS_REGION:
      AWS_ENDPOINT_URL:
    # Each node has a cache of its own.
    volumes: !override ["/data", "bucket:/bucket"]

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: artifacts
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=artifacts]
      interval: 5s
    volumes: ["database:/var/lib/postgresql/data"]

  proxy:
    extends: {file: compose.yaml, service: proxy}

volumes:
  bucket:
  database:
