# A competition on one host. docs/validator.md has the steps.
name: stepjudge

x-database: &database
  STEPJUDGE_DATABASE_URL: postgresql+psycopg://stepjudge:${POSTGRES_PASSWORD:?set it in .env}@database/stepjudge

x-service: &service
  build: .
  image: stepjudge-service
  restart: unless-stopped
  init: true
  security_opt: [no-new-privileges]
  depends_on:
    database: {condition: service_healthy}

services:
  database:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: stepjudge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, localhost, --username, stepjudge]
      interval: 3s
      retries: 20

  # It faces the public, so it gets neither the Docker socket nor the state folder.
  api:
    <<: *service
    environment:
      <<: *database
      STEPJUDGE_LOG_FORMAT: ${STEPJUDGE_LOG_FORMAT:-text}
      STEPJUDGE_API_KEY: ${STEPJUDGE_API_KEY:-}
    ports: ["${LISTEN:-127.0.0.1:8080}:8080"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]

  daemon:
    <<: *service
    command: [serve, --role, daemon, --sandbox, docker, --hparams, "${HPARAMS:-cpu}"]
    user: "0:0"
    # To judge on GPUs, set RUNTIME=nvidia: the daemon reads NVML, and computes nothing itself.
    runtime: ${RUNTIME:-runc}
    # NVIDIA's device nodes, however many there are. Unless the engine itself has granted them,
    # `systemctl daemon-reload` takes them away.
    device_cgroup_rules: ["c 195:* rw"]
    stop_grace_period: 90s
    environment:
      <<: *database
      STEPJUDGE_HOME: &home ${STEPJUDGE_HOME:-/var/lib/stepjudge}
      STEPJUDGE_REVIEW_KEY: ${STEPJUDGE_REVIEW_KEY:-}
      STEPJUDGE_WEBHOOK_URL: ${STEPJUDGE_WEBHOOK_URL:-}
      STEPJUDGE_LOG_FORMAT: ${STEPJUDGE_LOG_FORMAT:-text}
      EVAL_AUTH_TOKEN: ${EVAL_AUTH_TOKEN:-}
      HF_TOKEN: ${HF_TOKEN:-}
      NVIDIA_VISIBLE_DEVICES: all
      # Only compute shows it /dev/nvidia-uvm, which it names in the ranks' containers.
      NVIDIA_DRIVER_CAPABILITIES: compute,utility
    volumes:
      - /var/run/docker.sock:/var/run/docker.sock
      # The engine mounts run folders by the host's paths, so the path must be the same in here.
      - {type: bind, source: *home, target: *home, bind: {create_host_path: true}}

volumes:
  database:
