# Only images from the listed places are pulled or run, and nobody gives another image such a name.
kind: ConfigMap
metadata: {name: allowed-images}
data:
  # Full names. One that ends in / covers every repository below it.
  names: registry.example.com/team/ docker.io/library/busybox
---
kind: ValidatingAdmissionPolicy
metadata: {name: allowed-images}
spec:
  paramKind: {kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], resources: [containers, images/pull, images/tag, images/commit, images/import, images/load, builds]}
      - {operations: [CREATE, UPDATE], resources: [services]}
  variables:
    - name: allowed
      expression: params.data.names.trim().split(' ')
    - name: renames
      expression: request.subResource in ['tag', 'commit', 'import']
    - name: images
      expression: >-
        request.resource == 'containers' ? [object.Image] + object.HostConfig.Mounts.filter(m, m.Type == 'image').map(m, m.Source) :
        request.resource == 'services' ? [object.TaskTemplate.ContainerSpec.Image] :
        request.resource == 'images' && has(request.name) ? [request.name] : []
    # An ID has no name, so it is never among the allowed.
    - name: others
      expression: >-
        variables.images.filter(i, cel.bind(name, image(i).name,
          !variables.allowed.exists(a, a.endsWith('/') ? name.startsWith(a) : name == a)))
  validations:
    - expression: variables.renames || variables.others.size() == 0
      messageExpression: "'the image ' + variables.others[0] + ' is not allowed; use one by name from ' + variables.allowed.join(', ')"
    - expression: "!variables.renames || variables.others == variables.images"
      message: an allowed image's name is given only by pulling it
    # The names that these give are inside an archive or a tunnel, where no policy reads.
    - expression: request.resource != 'builds' && request.subResource != 'load'
      message: images come only from the allowed registries; build elsewhere and push
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: allowed-images}
spec:
  policyName: allowed-images
  paramRef: {name: allowed-images}
  validationActions: [Deny]
