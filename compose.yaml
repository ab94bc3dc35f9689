# UPSTREAM=https://your.provider/v1 docker compose up
services:
  toolmend:
    build: .
    environment:
      TOOLMEND_CONFIG: /etc/toolmend/policies.yaml
      TOOLMEND_STORE: redis://redis:6379
      TOOLMEND_TOKEN: ${TOOLMEND_TOKEN:-}
      TOOLMEND_UPSTREAM: ${UPSTREAM:-}
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9090:9090"]
    volumes:
      - ./policies.yaml:/etc/toolmend/policies.yaml:ro
      - state:/var/lib/toolmend  # the SQLite store, which is used if you remove TOOLMEND_STORE
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 40s
    depends_on: [redis]
  redis:
    image: redis:7.4-alpine
    # A lost idempotency record lets a write run again, so nothing is evicted and every change is on disk.
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction]
    volumes: ["redis:/data"]
volumes:
  redis:
  state:
