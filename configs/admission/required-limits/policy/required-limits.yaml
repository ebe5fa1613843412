# Every container and service has limits on memory, CPU and processes, and no update lifts them.
kind: ConfigMap
metadata: {name: required-limits}
data: {memory: 2Gi, cpus: "2", pids: "1024"}
---
kind: ValidatingAdmissionPolicy
metadata: {name: required-limits}
spec:
  paramKind: {kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - {operations: [CREATE, UPDATE], resources: [containers, services]}
  variables:
    - name: service
      expression: request.resource == 'services'
    # A container's update holds only what changes, and 0 leaves memory and CPUs as they are.
    - name: partial
      expression: "!variables.service && request.operation == 'UPDATE'"
    - name: memory
      expression: >-
        variables.service ? object.TaskTemplate.Resources.Limits.MemoryBytes :
        !variables.partial ? object.HostConfig.Memory :
        has(object.Memory) ? object.Memory : oldObject.HostConfig.Memory
    - name: swap
      expression: "variables.service ? 0 : variables.partial ? object.MemorySwap : object.HostConfig.MemorySwap"
    - name: nanoCpus
      expression: >-
        variables.service ? object.TaskTemplate.Resources.Limits.NanoCPUs :
        !variables.partial ? object.HostConfig.NanoCpus :
        has(object.NanoCpus) ? object.NanoCpus : oldObject.HostConfig.NanoCpus
    - name: pids
      expression: >-
        variables.service ? object.TaskTemplate.Resources.Limits.Pids :
        !variables.partial ? object.HostConfig.PidsLimit :
        has(object.PidsLimit) ? object.PidsLimit : oldObject.HostConfig.PidsLimit
  validations:
    - expression: variables.memory > 0 && variables.memory <= byteSize(params.data.memory)
      messageExpression: "'set --memory (for a service, --limit-memory) to at most ' + params.data.memory"
    - expression: variables.swap >= 0 && variables.swap <= 2 * byteSize(params.data.memory)
      messageExpression: "'leave out --memory-swap, or set it to at most twice ' + params.data.memory"
    # A tiny share rounds down to no limit, and a quota in an update would stand in for --cpus.
    - expression: >-
        variables.nanoCpus >= 10000000 && double(variables.nanoCpus) <= double(params.data.cpus) * 1e9 &&
        !has(object.CpuQuota) && !has(object.CpuPeriod)
      messageExpression: "'set --cpus (for a service, --limit-cpu) to between 0.01 and ' + params.data.cpus"
    - expression: variables.pids > 0 && variables.pids <= int(params.data.pids)
      messageExpression: "'set --pids-limit (for a service, --limit-pids) to at most ' + params.data.pids"
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: required-limits}
spec:
  policyName: required-limits
  paramRef: {name: required-limits}
  validationActions: [Deny]
