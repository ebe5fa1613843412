# Everyday work, and all that view has. No Swarm or node administration, changes to plugins,
# checkpoints, debugging URLs or privileges.
kind: ClusterRole
metadata: {name: edit}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
---
kind: ClusterRole
metadata:
  name: system:aggregate-to-edit
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
  - verbs: [get, list, create, update, delete, deletecollection]
    resources: [containers, images, builds, volumes, networks, services, secrets, configs]
  - verbs: [get]
    resources: [containers/env, containers/logs, containers/top, containers/changes, containers/export, containers/archive]
  - verbs: [create]
    resources: [containers/exec, containers/attach, containers/portforward, mirrors, sandboxes, system/login]
  - verbs: [update]
    resources: [containers/start, containers/stop, containers/restart, containers/kill, containers/pause, containers/unpause]
  - verbs: [update]
    resources: [containers/rename, containers/recreate, containers/archive, networks/connect, networks/disconnect]
  - verbs: [get]
    resources: [images/env, images/save, images/search, images/distribution, images/attestations]
  - verbs: [create]
    resources: [images/pull, images/push, images/tag, images/load, images/import, images/commit]
  - verbs: [get]
    resources: [services/env, services/logs, tasks/logs]
