# A team lead: all that edit has, and the running of the team. A lead hands out only the rights
# that they hold. The parts are selected by name, so that they join no role of yours.
kind: ClusterRole
metadata: {name: admin}
aggregationRule:
  clusterRoleSelectors:
    - matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: [edit, "system:team-lead"]}
    - matchLabels: {rbac.authorization.k8s.io/aggregate-to-admin: "true"}
---
kind: ClusterRole
metadata: {name: system:team-lead}
rules:
  - {verbs: [create, list, delete], resources: [invitations]}
  - {verbs: [list, update, delete], resources: [members]}
  - {verbs: [get], resources: [usage]}
  - {verbs: [list], resources: [auditevents]}
