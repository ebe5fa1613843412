# DOCKER_GID=$(stat -c %g /var/run/docker.sock) docker compose -f configs/compose.yaml up --detach
name: dockgate
services:
  dockgate:
    image: dockgate
    build: ..
    container_name: dockgate
    restart: unless-stopped
    ports: ["127.0.0.1:2376:2376"]
    volumes:
      - state:/var/lib/dockgate
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    group_add: ["${DOCKER_GID:?set it to the ID of the group that owns the Docker socket}"]
    userns_mode: host # under userns-remap, the socket's group would not count otherwise
    user: ${GATEWAY_UID:-65532}:65532 # the volume's owner, which userns-remap shifts
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges:true]
    stop_grace_period: 80s # longer than dockgate drains
volumes:
  state:
