policy: policy
# system:masters skips the authorizers, so the cases need no roles. It does not skip admission policies.
user: alice
groups: [system:masters, team-a]
objects:
  services: {api: {}}
cases:
  - {request: POST /containers/create, body: {Image: app}, expect: allow}
  - {request: POST /containers/create, body: {HostConfig: {PortBindings: {80/tcp: [{HostPort: "8080"}]}}}, expect: allow}
  - {request: POST /containers/create, body: {HostConfig: {PortBindings: {80/tcp: [{HostPort: 8000-8099}]}}}, expect: allow}
  - {request: POST /containers/create, body: {HostConfig: {PortBindings: {80/tcp: [{HostPort: "8100"}]}}}, expect: deny, message: in 8000-8099}
  - {request: POST /containers/create, body: {HostConfig: {PortBindings: {80/tcp: [{HostPort: 8090-8110}]}}}, expect: deny}
  - {request: POST /containers/create, body: {HostConfig: {PortBindings: {80/tcp: [{HostPort: "8080"}, {HostPort: "9000"}]}}}, expect: deny}
  - {request: POST /containers/create, body: {HostConfig: {PortBindings: {80/tcp: [{HostPort: ""}]}}}, expect: deny}
  - {request: POST /containers/create, body: {HostConfig: {PortBindings: {80/tcp: [{HostPort: "0"}]}}}, expect: deny}
  - {request: POST /containers/create, body: {HostConfig: {PortBindings: {80/tcp: []}}}, expect: deny}
  - {request: POST /containers/create, body: {HostConfig: {PortBindings: {80/tcp: null}}}, expect: deny}
  - {request: POST /containers/create, body: {HostConfig: {PublishAllPorts: true}}, expect: deny, message: -P lets}
  - name: a user in no listed group
    user: bob
    groups: [system:masters]
    request: POST /containers/create
    body: {HostConfig: {PortBindings: {80/tcp: [{HostPort: "8080"}]}}}
    expect: deny
    message: none of your groups
  - {request: POST /services/create, body: {EndpointSpec: {Ports: [{TargetPort: 80, PublishedPort: 8080}]}}, expect: allow}
  - {request: POST /services/create, body: {EndpointSpec: {Ports: [{TargetPort: 80}]}}, expect: deny}
  - {request: POST /services/api/update, body: {EndpointSpec: {Ports: [{TargetPort: 80, PublishedPort: 8100}]}}, expect: deny}
