policy: policy
# This group skips the authorizers, so the cases need no roles. It does not skip admission policies.
user: alice
groups: [system:masters]
objects:
  images:
    busybox: {}
    app: {Config: {User: "1000"}}
    named: {Config: {User: app}}
  containers:
    web: {Config: {User: "1000"}}
    old: {}
  exec:
    e1: {ContainerID: web}
  services: {api: {}}
cases:
  - {request: POST /containers/create, body: {Image: busybox, User: "1000"}, expect: allow}
  - {request: POST /containers/create, body: {Image: busybox, User: "1000:staff"}, expect: allow}
  - {request: POST /containers/create, body: {Image: app, User: "0"}, expect: deny, message: may be root}
  - {request: POST /containers/create, body: {Image: app, User: "00"}, expect: deny, message: may be root}
  - {request: POST /containers/create, body: {Image: app, User: "0:5"}, expect: deny, message: may be root}
  - {request: POST /containers/create, body: {Image: app, User: "root"}, expect: deny, message: may be root}
  - {request: POST /containers/create, body: {Image: app, User: "+0"}, expect: deny, message: may be root}
  - {request: POST /containers/create, body: {Image: app, User: "-0"}, expect: deny, message: may be root}
  - {request: POST /containers/create, body: {Image: app, User: ":5"}, expect: deny, message: may be root}
  - {request: POST /containers/create, body: {Image: app, User: "4294967296"}, expect: deny, message: may be root}
  - {request: POST /containers/create, body: {Image: app, User: " 0"}, expect: deny, message: may be root}
  - {name: the image's user, request: POST /containers/create, body: {Image: app}, expect: allow}
  - {request: "POST /containers/create?platform=linux/386", body: {Image: app}, expect: deny, message: give --user too}
  - {request: "POST /containers/create?platform=linux/386", body: {Image: app, User: "7"}, expect: allow}
  - {name: the image has no user, request: POST /containers/create, body: {Image: busybox}, expect: deny, message: root by default}
  - {name: the image's user is a name, request: POST /containers/create, body: {Image: named}, expect: deny}
  - {name: the CLI must hear that it has to pull, request: POST /containers/create, body: {Image: absent}, expect: not-found}
  - {request: POST /containers/web/exec, body: {Cmd: [id]}, expect: allow}
  - {request: POST /containers/web/exec, body: {Cmd: [id], User: "0"}, expect: deny}
  - {request: POST /containers/old/exec, body: {Cmd: [id]}, expect: deny}
  - {request: POST /containers/old/exec, body: {Cmd: [id], User: "7"}, expect: allow}
  - {request: POST /exec/e1/start, body: {}, expect: allow}
  - {request: POST /services/create, body: {TaskTemplate: {ContainerSpec: {Image: app, User: "1000"}}}, expect: allow}
  - {request: POST /services/create, body: {TaskTemplate: {ContainerSpec: {Image: app}}}, expect: deny}
  - {request: POST /services/api/update, body: {TaskTemplate: {ContainerSpec: {Image: app, User: root}}}, expect: deny}
