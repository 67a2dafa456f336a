# Postgres, two servers that run no user code, and a worker. docs/kubernetes.md has the commands that start them.
name: dagwind

x-image: &image
  image: dagwind
  build: ..
  restart: unless-stopped

x-server: &server
  <<: *image
  command: [serve, --slots, "0"]
  environment:
    DAGWIND_DATABASE_URL: postgresql://dagwind:${POSTGRES_PASSWORD:?}@postgres/dagwind
    DAGWIND_SECRET_KEY: ${DAGWIND_SECRET_KEY:?}
    DAGWIND_ADMIN_PASSWORD: ${DAGWIND_ADMIN_PASSWORD:?}
  networks: [database, default]
  depends_on:
    postgres: {condition: service_healthy}
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/ready')"]
    interval: 5s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: dagwind
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [database:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, dagwind]
      interval: 2s
      retries: 30

  server-1:
    <<: *server
    ports: ["127.0.0.1:8080:8080"]

  server-2:
    <<: *server
    ports: ["127.0.0.1:8081:8080"]

  # It runs user code, so it gets only a worker's token, and no way to the database.
  worker:
    <<: *image
    command: [worker]
    hostname: worker
    environment:
      DAGWIND_GRPC_URL: http://server-1:50051,http://server-2:50051
      DAGWIND_TOKEN: ${DAGWIND_WORKER_TOKEN:-}
    volumes: [worker:/var/lib/dagwind]
    stop_grace_period: 1h
    depends_on:
      server-1: {condition: service_healthy}

networks:
  database: {internal: true}

volumes:
  database:
  worker:
