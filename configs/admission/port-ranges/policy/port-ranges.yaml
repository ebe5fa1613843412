# Each group publishes host ports only in its own range. A user in no listed group publishes none.
kind: ConfigMap
metadata: {name: port-ranges}
data:
  team-a: 8000-8099
  team-b: 8100-8199
---
kind: ValidatingAdmissionPolicy
metadata: {name: port-ranges}
spec:
  paramKind: {kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], resources: [containers]}
      - {operations: [CREATE, UPDATE], resources: [services]}
  variables:
    - name: ranges
      expression: request.userInfo.groups.filter(g, g in params.data).map(g, params.data[g])
    # Each is "PORT" or "FIRST-LAST". With none, or an empty one, the daemon would choose.
    - name: ports
      expression: >-
        request.resource == 'services' ? object.EndpointSpec.Ports.map(p, string(p.PublishedPort)) :
        object.HostConfig.PortBindings.transformList(port, list, list.size() == 0 ? [''] : list.map(b, b.HostPort)).flatten()
  validations:
    - expression: >-
        variables.ports.all(p, p.matches('^[0-9]{1,5}(-[0-9]{1,5})?$') && variables.ranges.exists(r,
          cel.bind(ends, r.split('-'), p.split('-').all(n, int(n) >= int(ends[0]) && int(n) <= int(ends[1])))))
      messageExpression: >-
        variables.ranges.size() == 0 ? 'none of your groups has a range of host ports; leave out -p' :
        'give each -p a host port in ' + variables.ranges.join(' or ')
    - expression: request.resource == 'services' || !object.HostConfig.PublishAllPorts
      message: -P lets the daemon choose the host ports; use -p
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: port-ranges}
spec:
  policyName: port-ranges
  paramRef: {name: port-ranges}
  validationActions: [Deny]
