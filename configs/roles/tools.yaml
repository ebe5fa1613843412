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
# Prometheus, Telegraf, cAdvisor, Homepage and Uptime Kuma.
kind: ClusterRole
metadata: {name: monitoring}
rules:
  - {verbs: [get, list], resources: [containers]}
  - {verbs: [get], resources: [containers/stats, system/df]}
  - {verbs: [list], resources: [images, networks, services, tasks, nodes]}
---
# autoheal, and jobs that bounce a container.
kind: ClusterRole
metadata: {name: restarter}
rules:
  - {verbs: [list], resources: [containers]}
  - {verbs: [update], resources: [containers/restart]}
---
# Watchtower and the like. They copy a container's environment to its successor, so they read it.
kind: ClusterRole
metadata: {name: updater}
rules:
  - {verbs: [get, list, create, update, delete], resources: [containers]}
  - {verbs: [update], resources: [containers/start, containers/stop, containers/kill, containers/rename]}
  - {verbs: [get], resources: [containers/env, images/env, networks, volumes]}
  - {verbs: [get, delete], resources: [images]}
  - {verbs: [create], resources: [images/pull]}
  - {verbs: [update], resources: [networks/connect, networks/disconnect]}
---
# GitLab Runner, Testcontainers, and jobs that build and push. No prune, commit or Swarm.
kind: ClusterRole
metadata: {name: ci-runner}
rules:
  - {verbs: [get, list, create, update, delete], resources: [containers]}
  - {verbs: [get, list, create, delete], resources: [images, volumes, networks, builds]}
  - {verbs: [update], resources: [containers/start, containers/stop, containers/kill, containers/archive]}
  - {verbs: [get], resources: [containers/env, containers/logs, containers/wait, containers/archive, images/env, images/save]}
  - {verbs: [create], resources: [containers/attach, containers/exec, system/login]}
  - {verbs: [create], resources: [images/pull, images/push, images/tag, images/load, images/import]}
  - {verbs: [update], resources: [networks/connect, networks/disconnect]}
  - {verbs: [watch], resources: [events]}
