policy: policy
# This group skips the authorizers, so the cases need no roles. It does not skip admission policies.
user: alice
groups: [system:masters]
cases:
  - {request: POST /containers/create, body: {Image: busybox}, expect: allow}
  - {request: POST /containers/create, body: {Image: "registry.example.com/team/app:1"}, expect: allow}
  - {request: POST /containers/create, body: {Image: nginx}, expect: deny, message: the image nginx is not allowed}
  - {name: another spelling of the key, request: POST /containers/create, body: {image: nginx}, expect: deny}
  - {name: a longer name, request: POST /containers/create, body: {Image: busybox-tools}, expect: deny}
  - {name: a longer host, request: POST /containers/create, body: {Image: registry.example.com.example.org/team/app}, expect: deny}
  - {name: an ID, request: POST /containers/create, body: {Image: 3f57d9401f8d}, expect: deny}
  - name: a mounted image
    request: POST /containers/create
    body: {Image: busybox, HostConfig: {Mounts: [{Type: image, Source: nginx, Target: /x}]}}
    expect: deny
  - {request: "POST /images/create?fromImage=docker.io/library/busybox&tag=1.37", expect: allow}
  - {request: "POST /images/create?fromImage=nginx&tag=latest", expect: deny}
  - {request: "POST /images/busybox/tag?repo=mine&tag=1", expect: allow}
  - {request: "POST /images/nginx/tag?repo=busybox&tag=latest", expect: deny, message: only by pulling}
  - {request: "POST /commit?container=web", expect: allow}
  - {request: "POST /commit?container=web&repo=registry.example.com/team/app", expect: deny}
  - {request: "POST /images/create?fromSrc=-&repo=busybox", expect: deny}
  - {request: POST /images/load, expect: deny}
  - {request: "POST /build?t=busybox", expect: deny}
  - {request: POST /grpc, expect: deny}
  - {request: POST /services/create, body: {TaskTemplate: {ContainerSpec: {Image: busybox}}}, expect: allow}
  - {request: POST /services/create, body: {TaskTemplate: {ContainerSpec: {Image: nginx}}}, expect: deny}
  - {request: POST /services/api/update, body: {TaskTemplate: {ContainerSpec: {Image: nginx}}}, expect: deny}
  - name: a rollback is judged by the spec that it restores
    request: POST /services/api/update?rollback=previous
    body: {TaskTemplate: {ContainerSpec: {Image: busybox}}}
    expect: deny
    message: the image nginx
objects:
  containers: {web: {}}
  services:
    api: {PreviousSpec: {TaskTemplate: {ContainerSpec: {Image: nginx}}}}
