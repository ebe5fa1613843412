# Answers dockgate's SubjectAccessReviews at /v0/data/dockgate/review.
package dockgate

import rego.v1

review := {
	"apiVersion": "authorization.k8s.io/v1",
	"kind": "SubjectAccessReview",
	"status": status,
}

asked := input.spec.resourceAttributes

# With no opinion, the next authorizer decides.
default status := {"allowed": false}

# A denial is final, whatever the roles say.
status := {"allowed": false, "denied": true, "reason": "production containers are for the group sre"} if {
	changes_production
	not "sre" in input.spec.groups
} else := {"allowed": true, "reason": "on call"} if {
	"on-call" in input.spec.groups
	asked.resource == "containers"
	[asked.verb, object.get(asked, "subresource", "")] in {["list", ""], ["get", ""], ["get", "logs"], ["update", "restart"]}
}

changes_production if {
	asked.resource == "containers"
	not asked.verb in {"get", "list"}
	startswith(asked.name, "prod-")
}

# A prune has no name, and would remove stopped production containers.
changes_production if {
	asked.resource == "containers"
	asked.verb == "deletecollection"
}
