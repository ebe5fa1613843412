policy: policy
# This group skips the authorizers, so the cases need no roles. It does not skip admission policies.
user: alice
groups: [system:masters]
objects:
  volumes:
    data:
      Labels: &labels {team: web, cost-centre: "42"}
  services: {api: {}}
cases:
  - {request: POST /containers/create, body: {Image: app, Labels: *labels}, expect: allow}
  - {request: POST /containers/create, body: {Image: app, Labels: {team: web}}, expect: deny, message: add --label cost-centre=VALUE}
  - {request: POST /containers/create, body: {Image: app, Labels: {<<: *labels, team: ""}}, expect: deny}
  - {request: POST /containers/create, body: {Labels: *labels, HostConfig: {Binds: ["data:/d"]}}, expect: allow}
  - {request: POST /containers/create, body: {Labels: *labels, HostConfig: {Binds: ["data:/d", "new:/n"]}}, expect: deny, message: volume create}
  - {request: POST /containers/create, body: {Labels: *labels, HostConfig: {Mounts: [{Type: volume, Source: new, Target: /n}]}}, expect: deny}
  - {request: POST /volumes/create, body: {Name: new, Labels: *labels}, expect: allow}
  - {request: POST /volumes/create, body: {Name: new}, expect: deny}
  - {request: POST /networks/create, body: {Name: new}, expect: deny}
  - {request: POST /services/create, body: {Labels: *labels, TaskTemplate: {ContainerSpec: {Labels: *labels}}}, expect: allow}
  - {request: POST /services/create, body: {Labels: *labels}, expect: deny, message: --container-label}
  - {request: POST /services/api/update, body: {TaskTemplate: {ContainerSpec: {Labels: *labels}}}, expect: deny}
