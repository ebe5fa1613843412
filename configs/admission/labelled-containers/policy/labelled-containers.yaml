# The group "ci" reaches only containers with the label owner=ci, by any call, reads included.
# Lists and events still show the others: to hide them, use a namespace.
kind: ValidatingAdmissionPolicy
metadata: {name: labelled-containers}
spec:
  matchConstraints:
    resourceRules:
      - {operations: ["*"], resources: ["*/*"]}
  matchConditions:
    - {name: ci, expression: "'ci' in request.userInfo.groups"}
  variables:
    - name: call
      expression: "request.subResource == '' ? request.verb + ' ' + request.resource : ''"
  validations:
    # named.containers also holds an exec's container, and those of commit, network connect,
    # --volumes-from, --link and container:NAME.
    - expression: named.containers.all(c, c.Config.Labels[?'owner'] == optional.of('ci'))
      message: only containers with the label owner=ci are yours
    - expression: variables.call != 'create containers' || object.Labels[?'owner'] == optional.of('ci')
      message: add --label owner=ci
    - expression: variables.call != 'deletecollection containers'
      message: prune would reach other containers; remove yours by name
    - expression: "!(request.resource in ['services', 'tasks'])"
      message: services and tasks reach containers that may not be yours
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: labelled-containers}
spec:
  policyName: labelled-containers
  validationActions: [Deny]
