# Asks OPA first, then the roles. Start OPA with: opa run --server --addr 127.0.0.1:8181 dockgate.rego
kind: AuthorizationConfiguration
authorizers:
  - {type: Node, name: node}
  - type: Webhook
    name: opa
    webhook:
      url: http://127.0.0.1:8181/v0/data/dockgate/review
      timeout: 2s
      # The Rego policy denies, so nothing may pass while OPA is down.
      failurePolicy: Deny
      matchConditions:
        - {name: containers, expression: "request.resourceAttributes.resource == 'containers'"}
        - {name: not-look-ups, expression: "request.user != 'system:dockgate'"}
  - {type: RBAC, name: rbac}
