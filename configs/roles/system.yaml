# Everything. Through a ClusterRoleBinding that includes every privilege, so it is root on the host.
kind: ClusterRole
metadata: {name: cluster-admin}
rules:
  - verbs: ["*"]
    resources: ["*"]
  - verbs: ["*"]
    nonResourceURLs: ["*"]
---
# What every client asks before its first real call.
kind: ClusterRole
metadata: {name: system:discovery}
rules:
  - verbs: [get]
    nonResourceURLs: [/_ping, /version, /info]
---
kind: ClusterRoleBinding
metadata: {name: system:discovery}
roleRef: {kind: ClusterRole, name: system:discovery}
subjects:
  - {kind: Group, name: system:authenticated}
---
# "-p 80" and "-P" publish on a free port that anyone can reach, as Testcontainers needs. A binding
# of the same name with other subjects, or none, takes this one's place.
kind: ClusterRole
metadata: {name: system:random-ports}
rules:
  - verbs: [use]
    resources: [hostports]
    resourceNames: [random]
---
kind: ClusterRoleBinding
metadata: {name: system:random-ports}
roleRef: {kind: ClusterRole, name: system:random-ports}
subjects:
  - {kind: Group, name: system:authenticated}
---
# The gateway's own look-ups hold this role without a binding.
kind: ClusterRole
metadata: {name: system:lookup}
rules:
  - verbs: [get, list]
    resources: ["*"]
  - verbs: [watch]
    resources: [events]
  - verbs: [get]
    nonResourceURLs: [/_ping, /version, /info]
