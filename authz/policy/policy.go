// Package policy turns a folder of Kubernetes-style manifests into an immutable [Snapshot], and
// keeps the last good one in a [Store]. The package edit changes the folder.
package policy

import (
	"sync"

	"dockgate/authz"
	"dockgate/authz/cel"
	"dockgate/authz/node"
	"dockgate/authz/oidc"
	"dockgate/authz/plugin"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/yamlfile"
)

// Problems is the error of a policy that does not load: one line for each mistake.
type Problems = yamlfile.Problems

// Options says where the policy is and what its authorizers need. Commands that only read or
// edit the folder set nothing but Dir, so loading must not need a daemon or the network.
type Options struct {
	Dir        string
	LookupUser string
	// Plugins come before those of the AuthorizationConfiguration.
	Plugins []string
	// Daemon makes the look-ups of the Node authorizer, and finds managed plugins.
	Daemon *daemon.Client
}

// Snapshot is the policy at one moment. It never changes.
type Snapshot struct {
	// Issuers are the OIDC providers whose users may log in.
	Issuers oidc.Issuers
	// Chain authorizes callers.
	Chain authz.Chain
	// Lookups authorizes the gateway's own calls: Chain, then the look-up user's read-only role.
	Lookups authz.Authorizer
	// Nodes is the Node authorizer, or nil if Chain has none.
	Nodes *node.Authorizer
	// Plugins each have a veto over what Chain allows.
	Plugins plugin.Chain
	// AdmissionPolicies holds the CEL policies.
	AdmissionPolicies cel.Set
	// Warnings are the parts of the policy that load but have no effect.
	Warnings Problems
	// Objects counts the documents in the folder by kind.
	Objects map[string]int

	namespaces
	bindings []rbac.Binding
	seats    map[seat]bool // of the bindings
	roles    *rbac.Authorizer
}

// Vocabulary is the verbs and resources that a rule can name.
var Vocabulary = sync.OnceValue(func() rbac.Vocabulary { return rbac.NewVocabulary(engine.Vocabulary()) })

// Load reads the folder once. If it does not load, the error is [Problems].
func Load(options Options) (*Snapshot, error) {
	l := load(options, ReadFolder(options.Dir)...)
	if err := l.Err(); err != nil {
		return nil, err
	}
	return l.snapshot, nil
}
