package derive

import (
	"bytes"
	"fmt"
	"maps"
	"strings"

	"dockgate/authz"
	"dockgate/authz/policy"
)

// Learner collects what one user needed. The zero value, with a User, is ready.
type Learner struct {
	User string
	// Names limits rules to the objects that were seen, where their names are known.
	Names bool
	// Dangerous puts the rights that go beyond the role edit in force. Otherwise they are comments.
	Dangerous bool

	needed, optional rights
}

// Add notes a question that a request put, whatever the answer. An optional right is one that
// the request could do without.
func (l *Learner) Add(a authz.Attributes, optional bool) {
	if l.needed == nil {
		l.needed = rights{}
		l.optional = rights{}
	}
	// The caller chose the path and the name, and neither may turn into a wildcard.
	wildcard := strings.Contains(a.Verb+a.FullResource()+a.Path, "*") || a.Verb == authz.Use && a.Name == ""
	if wildcard || policy.Vocabulary().Check(a) != nil || everyoneMay(a) {
		return
	}
	if !a.Namespaced() {
		a.Namespace = ""
	} else if !l.Names || a.Unresolved {
		a.Name = ""
	}
	if optional {
		a.Name = ""
		l.optional[rightOf(a)] = true
	} else {
		l.needed[rightOf(a)] = true
	}
}

// Manifest returns the roles and bindings as YAML, and the number of dangerous rights.
func (l *Learner) Manifest() (manifest []byte, dangers int, err error) {
	everyday := rights{}
	risky := rights{}
	optional := maps.Clone(l.optional)
	for r := range l.needed {
		if delete(optional, r); dangerous(r.of(l.User)) {
			risky[r] = true
		} else {
			everyday[r] = true
		}
	}
	var out bytes.Buffer
	comment(&out, fmt.Sprintf("What %q did or was refused.", l.User))
	if len(optional) > 0 {
		comment(&out, "Environment values will be blank in replies. If they are needed:")
		comment(&out, optional.commands(l.User)...)
	}
	text, err := everyday.manifests("learned:"+l.User, l.User)
	if out.Write(text); err != nil || len(risky) == 0 {
		return out.Bytes(), 0, err
	}
	text, err = risky.manifests("learned-dangerous:"+l.User, l.User)
	out.WriteByte('\n')
	comment(&out, "DANGEROUS: these rights go beyond the role edit, and some are root on the host.")
	if l.Dangerous {
		out.Write(text)
	} else {
		comment(&out, "Review them, then remove the comment marks or run learn again with --dangerous.", string(text))
	}
	return out.Bytes(), len(risky), err
}
