# Three Redis nodes, three voters, and an app that shares the first voter's loopback.
#
#     export STANDFAST_SENTINEL_PASSWORD=$(openssl rand -hex 16)
#     docker compose --file deploy/compose.yaml up --build
#     docker compose --file deploy/compose.yaml kill redis-a      # the app goes on counting
#
# The first voter's status page is at http://127.0.0.1:9379/.

name: standfast

x-voter: &voter
  build: { context: .., dockerfile: deploy/Dockerfile }
  depends_on: [redis-a, redis-b, redis-c]
  restart: unless-stopped

x-settings: &settings
  STANDFAST_NODES: redis-a,redis-b,redis-c
  STANDFAST_INTENDED: no_config_file
  STANDFAST_PEERS: voter-1,voter-2,voter-3
  STANDFAST_SENTINEL_LISTEN: 0.0.0.0:26379
  STANDFAST_SENTINEL_PASSWORD: ${STANDFAST_SENTINEL_PASSWORD:?choose a password for the voters}
  STANDFAST_ADMIN_LISTEN: 0.0.0.0:9379

services:
  # Nodes announce their names, because a container's address can change.
  redis-a:
    image: redis:8
    command: redis-server --replica-announce-ip redis-a
  redis-b:
    image: redis:8
    command: redis-server --replica-announce-ip redis-b --replicaof redis-a 6379
  redis-c:
    image: redis:8
    command: redis-server --replica-announce-ip redis-c --replicaof redis-a 6379

  voter-1:
    <<: *voter
    environment: { <<: *settings, STANDFAST_ANNOUNCE: voter-1 }
    volumes: ["voter-1:/var/lib/standfast"]
    ports: ["127.0.0.1:9379:9379"]
  voter-2:
    <<: *voter
    environment: { <<: *settings, STANDFAST_ANNOUNCE: voter-2 }
    volumes: ["voter-2:/var/lib/standfast"]
  voter-3:
    <<: *voter
    environment: { <<: *settings, STANDFAST_ANNOUNCE: voter-3 }
    volumes: ["voter-3:/var/lib/standfast"]

  app:
    image: redis:8
    network_mode: service:voter-1
    command: redis-cli -r -1 -i 1 INCR visits
    tty: true
    restart: on-failure

volumes:
  voter-1:
  voter-2:
  voter-3:
