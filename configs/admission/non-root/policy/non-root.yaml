# Containers, services and execs start as a numeric user other than 0. A name is refused, as an
# image's /etc/passwd can make any name root. This does not cover the steps of a build, or a
# setuid program in the image: for that, also require no-new-privileges.
kind: ValidatingAdmissionPolicy
metadata: {name: non-root}
spec:
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], resources: [containers, containers/exec]}
      - {operations: [CREATE, UPDATE], resources: [services]}
  variables:
    # A service's image is pulled on its nodes, so the service itself must name the user.
    - name: user
      expression: >-
        request.resource == 'services' ? object.TaskTemplate.ContainerSpec.User :
        object.User != '' ? object.User :
        request.subResource == 'exec' ? oldObject.Config.User : named.images[0].Config.User
  validations:
    - expression: variables.user.matches('^0*[1-9][0-9]{0,8}(:.*)?$')
      messageExpression: >-
        'the user ' + (variables.user == '' ? 'is root by default' : strings.quote(variables.user) + ' may be root') +
        '; give a number other than 0, such as --user 1000'
    # The look-up describes the daemon's own platform, and another can have another user.
    - expression: request.query.platform.all(p, p == '') || request.resource != 'containers' || object.User != ''
      message: with --platform, give --user too
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: non-root}
spec:
  policyName: non-root
  validationActions: [Deny]
