# Roles for the programs that usually get the socket. None holds a privilege.

# Traefik's Docker and Swarm providers.
kind: ClusterRole
metadata: {name: traefik}
rules:
  - {verbs: [get, list], resources: [containers]}
  - {verbs: [watch], resources: [events]}
  - {verbs: [list], resources: [services, tasks, networks]}
  - {verbs: [get], resources: [nodes]}
---
# Dozzle and the like: logs, but no environment values, files or shell.
kind: ClusterRole
metadata: {name: log-viewer}
rules:
  - {verbs: [get, list], resources: [containers]}
  - {verbs: [get], resources: [containers/logs, containers/stats]}
  - {verbs: [watch], resources: [events]}
---
# Prometheus, Telegraf, cAdvisor, Glances, Homepage and Uptime Kuma.
kind: ClusterRole
metadata: {name: monitoring}
rules:
  - {verbs: [get, list], resources: [containers, images, networks, services, tasks, nodes]}
  - {verbs: [get], resources: [containers/stats, system/df, usage]}
  - {verbs: [watch], resources: [events]}
---
# autoheal, and jobs that bounce a container.
kind: ClusterRole
metadata: {name: restarter}
rules:
  - {verbs: [list], resources: [containers]}
  - {verbs: [update], resources: [containers/restart]}
---
# Watchtower and the like. They copy a container's environment to its successor, so they read it.
# With containers/recreate in place of stop and delete, they can end only what they could make again.
kind: ClusterRole
metadata: {name: updater}
rules:
  - {verbs: [get, list, create, update], resources: [containers]}
  - {verbs: [update], resources: [containers/start, containers/recreate]}
  - {verbs: [get], resources: [containers/env, images/env, networks, volumes]}
  - {verbs: [get, delete], resources: [images]}
  - {verbs: [create], resources: [images/pull]}
  - {verbs: [update], resources: [networks/connect, networks/disconnect]}
---
# GitLab Runner, Testcontainers, Compose, scanners, and jobs that build, push and clean up. No Swarm.
kind: ClusterRole
metadata: {name: ci-runner}
rules:
  - {verbs: [get, list, create, update, delete, deletecollection], resources: [containers]}
  - {verbs: [get, list, create, delete, deletecollection], resources: [images, volumes, networks, builds]}
  - {verbs: [update], resources: [containers/start, containers/stop, containers/restart, containers/kill]}
  - {verbs: [update], resources: [containers/pause, containers/unpause, containers/rename, containers/archive]}
  - {verbs: [get], resources: [containers/env, containers/logs, containers/wait, containers/top, containers/stats]}
  - {verbs: [get], resources: [containers/archive, containers/changes, containers/export, system/df, usage]}
  - {verbs: [create], resources: [containers/attach, containers/exec, system/login]}
  - {verbs: [create], resources: [sandboxes, mirrors, containers/portforward]}
  # After a push, buildx asks the registry for the digest.
  - {verbs: [get], resources: [images/env, images/save, images/history, images/attestations, images/distribution]}
  - {verbs: [create], resources: [images/pull, images/push, images/tag, images/load, images/import, images/commit]}
  - {verbs: [update], resources: [networks/connect, networks/disconnect]}
  - {verbs: [watch], resources: [events]}
  # "docker inspect" tries plugins too before it says that there is no such object.
  - {verbs: [get], resources: [plugins]}
