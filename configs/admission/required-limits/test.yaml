policy: policy
# This group skips the authorizers, so the cases need no roles. It does not skip admission policies.
user: alice
groups: [system:masters]
objects:
  containers:
    web:
      HostConfig: &limits {Memory: 536870912, NanoCpus: 1000000000, PidsLimit: 100}
  services: {api: {}}
cases:
  - {request: POST /containers/create, body: {Image: app, HostConfig: *limits}, expect: allow}
  - {request: POST /containers/create, body: {Image: app}, expect: deny, message: set --memory}
  - {request: POST /containers/create, body: {HostConfig: {<<: *limits, Memory: 2147483649}}, expect: deny, message: at most 2Gi}
  - {request: POST /containers/create, body: {HostConfig: {<<: *limits, MemorySwap: -1}}, expect: deny, message: --memory-swap}
  - {request: POST /containers/create, body: {HostConfig: {<<: *limits, NanoCpus: 1}}, expect: deny, message: --cpus}
  - {request: POST /containers/create, body: {HostConfig: {<<: *limits, PidsLimit: -1}}, expect: deny, message: --pids-limit}
  - {request: POST /containers/web/update, body: {Memory: 1073741824}, expect: allow}
  - {request: POST /containers/web/update, body: {Memory: 0, PidsLimit: null, RestartPolicy: {Name: always}}, expect: allow}
  - {request: POST /containers/web/update, body: {Memory: -1}, expect: deny}
  - {request: POST /containers/web/update, body: {MemorySwap: -1}, expect: deny}
  - {request: POST /containers/web/update, body: {NanoCpus: 8000000000}, expect: deny}
  - {request: POST /containers/web/update, body: {CpuQuota: -1}, expect: deny}
  - {request: POST /containers/web/update, body: {PidsLimit: 0}, expect: deny}
  - request: POST /services/create
    body: {TaskTemplate: {Resources: {Limits: {MemoryBytes: 536870912, NanoCPUs: 500000000, Pids: 100}}}}
    expect: allow
  - {request: POST /services/create, body: {TaskTemplate: {}}, expect: deny}
  - {request: POST /services/api/update, body: {TaskTemplate: {Resources: {Limits: {}}}}, expect: deny}
