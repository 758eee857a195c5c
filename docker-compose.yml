# `docker compose up` runs one service on SQLite. docs/replicas.md explains the profiles.
# Their containers check their own passwords, since a variable that Compose requires would be
# required of every profile.

x-keys: &keys
  # Left empty, a key is generated: docker compose exec estimand estimand key
  ESTIMAND_API_KEY: ${ESTIMAND_API_KEY:-}
  ESTIMAND_READ_KEY: ${ESTIMAND_READ_KEY:-}

services:
  estimand:
    build: .
    ports:
      # Remove "127.0.0.1:" to let other machines connect.
      - "127.0.0.1:8000:8000"
    environment: *keys
    volumes:
      - data:/data
    restart: unless-stopped

  postgres:
    profiles: [replicas]
    image: postgres:17
    # Each process of a replica takes up to 16 connections.
    command: [postgres, -c, max_connections=200, -c, shared_buffers=512MB, -c, max_wal_size=4GB]
    environment:
      POSTGRES_USER: estimand
      # Left empty, the image refuses to make a database.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    healthcheck:
      # Over TCP, since the server that makes the database listens only on a socket.
      test: [CMD, pg_isready, --quiet, --host=127.0.0.1, --username=estimand]
      interval: 2s
      retries: 60
    shm_size: 256mb
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped

  replica:
    profiles: [replicas]
    build: .
    deploy:
      replicas: ${REPLICAS:-2}
    environment:
      <<: *keys
      ESTIMAND_STORE: postgresql://estimand@postgres/estimand
      PGPASSWORD: ${POSTGRES_PASSWORD:-}
    depends_on:
      postgres: {condition: service_healthy}
    volumes:
      # For the compiled code, and for `estimand copy` and `estimand backup`.
      - data:/data
    restart: unless-stopped

  proxy:
    profiles: [replicas]
    image: nginx:1.28-alpine
    ports:
      - "127.0.0.1:8080:8080"
    depends_on:
      replica: {condition: service_healthy}
    volumes:
      - ./deploy/nginx:/etc/nginx/conf.d:ro
    restart: unless-stopped

  telegraf:
    profiles: [monitoring]
    image: telegraf:1.40
    # Tags name the sessions, so this must not change with the container.
    hostname: compose
    command: [sh, -c, ': "$${ESTIMAND_API_KEY:?Set it in .env}"; exec telegraf']
    environment:
      ESTIMAND_API_KEY: ${ESTIMAND_API_KEY:-}
      MONITORED_SERVICE: ${MONITORED_SERVICE:-estimand}
    volumes:
      - ./deploy/telegraf/telegraf.conf:/etc/telegraf/telegraf.conf:ro
    restart: unless-stopped

  # It has no port, since it would show the estimates to anyone without a key.
  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    entrypoint: [sh, /deploy/start.sh]
    command: [--storage.tsdb.path=/prometheus]
    environment:
      ESTIMAND_READ_KEY: ${ESTIMAND_READ_KEY:-}
      MONITORED_SERVICE: ${MONITORED_SERVICE:-estimand}
      MONITORED_MODELS: ${MONITORED_MODELS:-cpu}
    volumes:
      - ./deploy/prometheus:/deploy:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    # Left empty, the password would be "admin".
    entrypoint: [sh, -c, ': "$${GF_SECURITY_ADMIN_PASSWORD:?Set GRAFANA_PASSWORD in .env}"; exec /run.sh']
    ports:
      - "127.0.0.1:3000:3000"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    depends_on: [prometheus]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  data:
  postgres:
  prometheus:
  grafana:
