# A whole cluster on one machine. It has no TLS and no tokens: the containers share a private network,
# and ports are published on loopback only.
name: swarmflow

x-program: &program
  image: swarmflow
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 15s

x-database: &database
  SWARMFLOW_DB: postgresql://swarmflow@postgres/swarmflow
  PGPASSWORD: &password ${SWARMFLOW_DB_PASSWORD:?set it in deploy/docker/.env}

# A process that listens on 0.0.0.0 advertises its host name, which Docker's DNS resolves.
x-server: &server
  <<: *program
  environment: *database
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, swarmctl, cluster, health, --this-server]
    interval: 5s
    timeout: 5s
    start_period: 30s

x-history: &history
  <<: *server
  command: [swarmflow-server, start, --services=history, "--listen=0.0.0.0:7433", --allow-unauthenticated]

x-matching: &matching
  <<: *server
  command: [swarmflow-server, start, --services=matching, "--listen=0.0.0.0:7433", --allow-unauthenticated]

x-client: &client
  <<: *program
  environment:
    SWARMFLOW_ADDRESS: matching-1:7433,matching-2:7433
  volumes: ["shared:/shared"]

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: swarmflow
      POSTGRES_PASSWORD: *password
    volumes: ["database:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, because the server that initialises the database listens on its socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=swarmflow]
      interval: 2s
      start_period: 60s

  migrate:
    <<: *program
    build: {context: ../.., dockerfile: deploy/docker/Dockerfile}
    command: [swarmflow-server, migrate]
    environment: *database
    depends_on:
      postgres: {condition: service_healthy}

  history-1: {<<: *history, hostname: history-1}
  history-2: {<<: *history, hostname: history-2}
  matching-1: {<<: *matching, hostname: matching-1, ports: ["127.0.0.1:7433:7433"]}
  matching-2: {<<: *matching, hostname: matching-2, ports: ["127.0.0.1:7434:7433"]}

  worker:
    <<: *client
    command: [swarmflow-worker, "--listen=0.0.0.0:7434", --allow-root=/shared, --allow-unauthenticated]
    restart: unless-stopped
    deploy: {replicas: 2}
    depends_on:
      matching-1: {condition: service_healthy}

  # For `docker compose run`, with the workers' view of the files.
  swarmctl:
    <<: *client
    entrypoint: [swarmctl]
    profiles: [tools]

volumes:
  database:
  shared:
