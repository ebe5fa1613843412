policy: policy
# system:masters skips the authorizers, so the cases need no roles. It does not skip admission policies.
user: alice
groups: [system:masters, ci]
objects:
  containers:
    job: {Config: {Labels: {owner: ci}}}
    db: {Id: 5f3a9c0e7b21}
  exec:
    in-job: {ContainerID: job}
    in-db: {ContainerID: db}
  networks: {net: {}}
cases:
  - {request: GET /containers/json, expect: allow}
  - {request: GET /containers/job/json, expect: allow}
  - {request: GET /containers/db/json, expect: deny, message: only containers with the label}
  - {request: GET /containers/5f3a/logs, expect: deny}
  - {request: GET /containers/db/json, user: bob, groups: [system:masters], expect: allow}
  - {request: GET /containers/absent/json, expect: not-found}
  - {request: "GET /containers/db/archive?path=/", expect: deny}
  - {request: POST /containers/job/stop, expect: allow}
  - {request: POST /containers/db/stop, expect: deny}
  - {request: DELETE /containers/db, expect: deny}
  - {request: POST /containers/db/exec, body: {Cmd: [id]}, expect: deny}
  - {request: POST /exec/in-job/start, body: {}, expect: allow}
  - {request: POST /exec/in-db/start, body: {}, expect: deny}
  - {request: GET /exec/in-db/json, expect: deny}
  - {request: "POST /commit?container=db", expect: deny}
  - {request: POST /networks/net/connect, body: {Container: job}, expect: allow}
  - {request: POST /networks/net/disconnect, body: {Container: db}, expect: deny}
  - {request: POST /containers/create, body: {Image: app, Labels: {owner: ci}}, expect: allow}
  - {request: POST /containers/create, body: {Image: app}, expect: deny, message: add --label}
  - {request: POST /containers/create, body: {Labels: {owner: ci}, HostConfig: {VolumesFrom: [db]}}, expect: deny}
  - {request: POST /containers/create, body: {Labels: {owner: ci}, HostConfig: {PidMode: "container:db"}}, expect: deny}
  - {request: POST /containers/prune, expect: deny}
  - {request: GET /tasks/t1/logs, expect: deny}
