# Set POSTGRES_PASSWORD and HEADROOM_ADMIN_PASSWORD, and any other setting, in .env; then: docker compose up
# It shows the demo until there is a readable kubeconfig at ./kube/config.
name: headroom

x-headroom: &headroom
  build: .
  restart: unless-stopped
  cap_drop: [ALL]
  env_file: [{ path: .env, required: false }]
  environment:
    DATABASE_URL: postgres://headroom@postgres/headroom
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
    REDIS_URL: redis://redis:6379/0
    KUBECONFIG: /kube/config
    HEADROOM_ADMIN_PASSWORD: ${HEADROOM_ADMIN_PASSWORD:?choose a password for the user admin}
    HEADROOM_HEARTBEAT_FILE: /tmp/heartbeat
    HEADROOM_INTERVAL: ${HEADROOM_INTERVAL:-}
    HEADROOM_URL: ${HEADROOM_URL:-}
  volumes:
    - data:/data
    - ./kube:/kube:ro
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

services:
  web:
    <<: *headroom
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 60s

  worker:
    <<: *headroom
    command: [worker]
    healthcheck:
      test: [CMD, sh, -c, 'find "$$HEADROOM_HEARTBEAT_FILE" -mmin -3 | grep -q .']
      interval: 10s
      start_period: 60s

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: headroom
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, headroom]
      interval: 3s
      start_period: 60s

  redis:
    image: redis:7
    restart: unless-stopped
    # It carries only the numbers of due jobs, which the database hands out again if they are lost.
    command: [redis-server, --save, ""]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 3s

volumes:
  data:
  postgres:
