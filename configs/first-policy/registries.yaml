# Everyone may pull and build from any registry. To allow only some, list them
# under resourceNames. Do so if the host trusts local callers: a registry can
# redirect the daemon to any address. Changes to this folder take effect as they
# are saved, and `dockgate policy check` finds mistakes.
kind: ClusterRole
metadata: {name: registries}
rules:
  - verbs: [use]
    resources: [registries]
    # resourceNames: [docker.io, ghcr.io]
---
kind: ClusterRoleBinding
metadata: {name: registries}
roleRef: {kind: ClusterRole, name: registries}
subjects:
  - {kind: Group, name: "system:authenticated"}
