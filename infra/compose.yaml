# Prefect on Postgres, Dask, SeaweedFS and the dashboard. docs/operating.md says how to start it.
# Ports are published on loopback only. Dask and SeaweedFS's inner services trust the stack's private network.
name: etch

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: etch
  AWS_SECRET_ACCESS_KEY: ${ETCH_S3_SECRET:?Choose a secret for the S3 server}

x-environment: &environment
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  ETCH_STORE: s3://etch/store
  ETCH_SCHEDULER: tcp://scheduler:8786
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_UI_URL: http://127.0.0.1:4200
  PREFECT_API_AUTH_STRING: &login etch:${ETCH_PREFECT_PASSWORD:?Choose a password for Prefect}

x-etch: &etch
  image: etch:cpu
  build: { context: .., dockerfile: infra/Dockerfile, target: cpu }
  init: true
  restart: unless-stopped
  environment: *environment
  depends_on:
    prefect: { condition: service_healthy }
    s3: { condition: service_healthy }

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: &database-password ${ETCH_POSTGRES_PASSWORD:?Choose a password for Postgres}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]
      interval: 5s
      retries: 20

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: server -dir=/data -s3 -master.telemetry=false -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *s3-keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      retries: 20

  prefect:
    <<: *etch
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_API_AUTH_STRING: *login
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: *database-password
    ports: ["127.0.0.1:4200:4200"]
    volumes: [prefect:/home/etch]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 5s
      retries: 40

  deploy:
    <<: *etch
    restart: "no"
    command: etch deploy
    environment:
      <<: *environment
      ETCH_WEBHOOK_URL: ${ETCH_WEBHOOK_URL:-}
    volumes: ["./etch.toml:/home/etch/etch.toml:ro"]

  flows:
    <<: *etch
    command: prefect worker start --pool cpu --type process
    depends_on:
      deploy: { condition: service_completed_successfully }

  scheduler:
    <<: *etch
    command: dask scheduler --no-dashboard

  cpu-worker:
    <<: *etch
    command: dask worker tcp://scheduler:8786 --nthreads 1 --no-dashboard --resources CPU=1
    deploy: { replicas: 2 }

  gpu-worker:
    <<: *etch
    profiles: [gpu]
    image: etch:cuda
    build: { context: .., dockerfile: infra/Dockerfile, target: cuda }
    command: dask worker tcp://scheduler:8786 --nthreads 1 --no-dashboard --memory-limit 0 --resources GPU=1
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  dashboard:
    <<: *etch
    command: etch dashboard --host 0.0.0.0 --port 8050
    ports: ["127.0.0.1:8050:8050"]

volumes:
  postgres:
  prefect:
  s3:
