# Sees what exists. No secrets, configs, join tokens, environment values, logs or file contents.
kind: ClusterRole
metadata:
  name: view
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
---
kind: ClusterRole
metadata:
  name: system:aggregate-to-view
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - verbs: [get, list]
    resources: [containers, images, volumes, networks, services, tasks, nodes, plugins]
  - verbs: [get]
    resources: [containers/stats, containers/wait, images/history, system/df, usage]
  - verbs: [watch]
    resources: [events]
