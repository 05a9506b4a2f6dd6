# A production site on one host. Settings come from .env; see docs/deployment.md.
name: fairgate

x-service: &service
  restart: unless-stopped
  logging:
    driver: local # it rotates

x-settings: &settings
  FAIRGATE_DATABASE_URL: postgresql://fairgate@postgres:5432/fairgate
  FAIRGATE_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?Put it in .env}
  FAIRGATE_BROKER_URL: redis://redis:6379/0
  FAIRGATE_BROKER_PASSWORD: ${REDIS_PASSWORD:?Put it in .env}
  FAIRGATE_PUBLIC_URL: ${FAIRGATE_PUBLIC_URL:?Put it in .env}
  FAIRGATE_TRUSTED_PROXIES: &proxy-address ${FRONT_NETWORK:-172.30.80}.2
  FAIRGATE_API_PROCESSES: ${FAIRGATE_API_PROCESSES:-4}
  FAIRGATE_LOG_FORMAT: json
  FAIRGATE_LOG_LEVEL: ${FAIRGATE_LOG_LEVEL:-info}
  FAIRGATE_NODE_SILENCE_S: ${FAIRGATE_NODE_SILENCE_S:-}
  FAIRGATE_NODE_GRACE_S: ${FAIRGATE_NODE_GRACE_S:-}
  FAIRGATE_SECRET_OIDC: ${FAIRGATE_SECRET_OIDC:-}
  FAIRGATE_SECRET_LDAP: ${FAIRGATE_SECRET_LDAP:-}

x-fairgate: &fairgate
  <<: *service
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *settings
  volumes: ["data:/var/lib/fairgate"]
  networks: [back]
  depends_on:
    migrate: { condition: service_completed_successfully }
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

x-checks: &checks
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

x-celery: &celery
  <<: *fairgate
  environment:
    <<: *settings
    FAIRGATE_PULSE_FILE: /tmp/pulse
    FAIRGATE_SECRET_BMC: ${FAIRGATE_SECRET_BMC:-}
    FAIRGATE_SECRET_SMTP: ${FAIRGATE_SECRET_SMTP:-}
    FAIRGATE_SECRET_VAST: ${FAIRGATE_SECRET_VAST:-}
  healthcheck:
    <<: *checks
    test: ["CMD-SHELL", "find /tmp/pulse -newermt '30 seconds ago' | grep -q ."]

services:
  postgres:
    <<: *service
    image: postgres:17
    # Each Fairgate process may hold 15 connections.
    command: ["postgres", "-c", "max_connections=200"]
    shm_size: 256m
    environment:
      POSTGRES_USER: fairgate
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    networks: [back]
    healthcheck:
      <<: *checks
      # Over TCP, because the server that makes the first database listens only on a socket.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--port=5432", "--username=fairgate"]

  redis:
    <<: *service
    image: redis:7
    # It carries only wake-ups, so it saves nothing.
    command: ["redis-server", "--save", "", "--requirepass", "${REDIS_PASSWORD:?Put it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?Put it in .env}
    networks: [back]
    healthcheck:
      <<: *checks
      test: ["CMD", "redis-cli", "-e", "-p", "6379", "ping"]

  migrate:
    <<: *fairgate
    command: ["fairgate", "migrate"]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *fairgate
    networks: [back, front]
    healthcheck:
      <<: *checks
      test:
        - CMD
        - python
        - -c
        - from http.client import HTTPConnection as C; c = C('127.0.0.1:8000'); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)

  scheduler:
    <<: *celery
    command: ["celery", "--quiet", "-A", "workers", "worker", "--queues", "schedule"]

  worker:
    <<: *celery
    command: ["celery", "--quiet", "-A", "workers", "worker", "--queues", "io,bulk"]

  beat:
    <<: *celery
    command: ["celery", "--quiet", "-A", "workers", "beat"]

  proxy:
    <<: *service
    image: nginx:stable
    ports: ["443:443"]
    volumes:
      - ./deploy/nginx/fairgate.conf:/etc/nginx/conf.d/default.conf:ro
      - ${TLS_DIR:?Put it in .env}:/etc/fairgate/tls:ro
    networks:
      front: { ipv4_address: *proxy-address }
    depends_on:
      # nginx looks the API's address up once, so it restarts when the API is replaced.
      api: { condition: service_healthy, restart: true }
    healthcheck:
      <<: *checks
      # The certificate names the site, not this address.
      test: ["CMD", "curl", "--fail", "--silent", "--insecure", "--noproxy", "*", "https://127.0.0.1:443/livez"]

volumes:
  data:
  postgres:

networks:
  back:
  front:
    ipam:
      config:
        # The proxy's address is outside the range, so that no other container can be given it.
        - subnet: ${FRONT_NETWORK:-172.30.80}.0/24
          ip_range: ${FRONT_NETWORK:-172.30.80}.128/25
          gateway: ${FRONT_NETWORK:-172.30.80}.1
