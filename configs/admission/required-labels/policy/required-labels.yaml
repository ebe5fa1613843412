# Containers, services, volumes and networks carry the listed labels. A named volume must exist
# before a container mounts it, as the daemon would create it without labels.
kind: ConfigMap
metadata: {name: required-labels}
data: {labels: team cost-centre}
---
kind: ValidatingAdmissionPolicy
metadata: {name: required-labels}
spec:
  paramKind: {kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], resources: [containers, volumes, networks]}
      - {operations: [CREATE, UPDATE], resources: [services]}
  variables:
    - name: required
      expression: params.data.labels.trim().split(' ')
    - name: missing
      expression: variables.required.filter(key, object.Labels[?key].orValue('') == '')
    - name: volumes
      expression: >-
        request.resource != 'containers' ? [] :
        object.HostConfig.Binds.filter(b, !b.startsWith('/') && b.contains(':')) +
        object.HostConfig.Mounts.filter(m, m.Type == 'volume' && m.Source != '').map(m, m.Source)
  validations:
    - expression: variables.missing.size() == 0
      messageExpression: "'add ' + variables.missing.map(key, '--label ' + key + '=VALUE').join(' ')"
    - expression: variables.volumes.size() == 0 || named.volumes.size() == variables.volumes.size()
      message: create each named volume first, with docker volume create and its labels
    - expression: >-
        request.resource != 'services' ||
        variables.required.all(key, object.TaskTemplate.ContainerSpec.Labels[?key].orValue('') != '')
      messageExpression: "'add a --container-label for each of ' + variables.required.join(', ')"
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: required-labels}
spec:
  policyName: required-labels
  paramRef: {name: required-labels}
  validationActions: [Deny]
