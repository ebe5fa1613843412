package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/internal/suggest"
)

// KindNamespace is the kind of the document that defines a namespace.
const KindNamespace = "Namespace"

// Namespace is a Docker of one's own.
type Namespace struct {
	Name     string
	Labels   map[string]string
	Quota    Quota
	Defaults Defaults
	// Template names the NamespaceTemplate that supplied what the namespace does not set.
	Template string

	closed bool // see [ClosedAnnotation]
}

// Quota limits what a namespace and its sandboxes hold in all. Nil is a limit that nobody has set.
type Quota struct {
	Containers, Volumes, Networks, GPUs *int64
	// Memory, NanoCPUs and Pids are the limits of its cgroup. Memory and Disk are in bytes.
	Memory, NanoCPUs, Pids, Disk *int64
}

// Defaults are the limits of a container that sets none. Zero is no default.
type Defaults struct{ Memory, NanoCPUs, Pids int64 }

// CPUQuota is NanoCPUs as the builders take it: in microseconds of each [engine.CPUPeriod].
func (d Defaults) CPUQuota() int64 { return d.NanoCPUs / (1e9 / engine.CPUPeriod) }

// namespaces is the snapshot's index of them.
type namespaces struct {
	byName     map[string]*Namespace
	defaultFor map[rbac.Ref][]*Namespace
	templates
	personal *personalRecords
}

// Namespaces returns every namespace that a file defines, by name.
func (n *namespaces) Namespaces() []*Namespace {
	return slices.SortedFunc(maps.Values(n.byName), func(a, b *Namespace) int { return cmp.Compare(a.Name, b.Name) })
}

// NamespaceFor returns the namespace that a user's requests act in: the one in the
// certificate, else the one whose defaultFor names the user or a group, else their personal one.
// Nil is host-wide.
func (n *namespaces) NamespaceFor(user authz.User, fromCertificate string) (*Namespace, error) {
	if fromCertificate != "" {
		if found := n.byName[fromCertificate]; found != nil {
			return found.openTo(user)
		}
		if own := n.personalOf(user); own != nil && own.Name == fromCertificate {
			return own, nil
		}
		// The caller reads this, so it suggests no other namespace's name.
		return nil, fmt.Errorf("user %q acts in the namespace %q, which does not exist: "+
			"an administrator can define it in the policy folder (kind: Namespace)", user.Name, fromCertificate)
	}
	var found, other *Namespace
	consider := func(kind, name string) {
		for _, candidate := range n.defaultFor[rbac.Ref{Kind: kind, Name: name}] {
			found = cmp.Or(found, candidate)
			if candidate != found {
				other = candidate
			}
		}
	}
	consider(rbac.KindUser, user.Name)
	for _, group := range user.Groups {
		consider(rbac.KindGroup, group)
	}
	if other != nil {
		return nil, fmt.Errorf("user %q is ambiguous between the namespaces %q and %q: "+
			"an administrator can remove one defaultFor entry, or issue a certificate with --namespace", user.Name, found.Name, other.Name)
	}
	if found == nil {
		found = n.personalOf(user)
	}
	return found.openTo(user)
}

// LimitsOf returns the limits of a namespace that is known only by name, as from a stored one.
// A sandbox has its parent's, and a namespace that has left the policy the default template's.
func (n *namespaces) LimitsOf(name string) *Namespace {
	name = authz.QuotaOwner(name)
	if found := n.byName[name]; found != nil {
		return found
	}
	return n.fromTemplate(name, n.personal.template(name))
}

// CheckNamespace is the error, for administrators only, if no file defines the namespace.
// The empty name is host-wide.
func (n *namespaces) CheckNamespace(name string) error {
	if name == "" || n.byName[name] != nil || n.personal.template(name) != "" {
		return nil
	}
	const maxCompared = 500
	var hint string
	if len(n.byName) <= maxCompared {
		hint = suggest.Hint(name, slices.Collect(maps.Keys(n.byName)))
	}
	return fmt.Errorf("no file defines the Namespace %q%s", name, hint)
}

type namespaceSpec struct {
	DefaultFor      []rbac.Ref `yaml:"defaultFor"`
	Template        string
	Quota, Defaults yaml.Node
	Finalizers      []string // in every Namespace that Kubernetes exports
}

func (l *loader) compileNamespaces() {
	index := namespaces{
		byName:     map[string]*Namespace{},
		defaultFor: map[rbac.Ref][]*Namespace{},
		templates:  l.compileTemplates(),
		personal:   newPersonalRecords(l.Dir),
	}
	for _, d := range l.take(KindNamespace) {
		var body struct{ Spec namespaceSpec }
		d.Decode(&body)
		if d.named(false) {
			d.At("metadata.name").Fail(authz.CheckNamespaceName(d.Name))
		}
		d.Fail(rbac.ValidateSubjects("spec.defaultFor", body.Spec.DefaultFor))
		d.At("spec.template").Fail(index.checkTemplate(body.Spec.Template))
		// A file that only raises one limit of a personal namespace leaves it the others.
		namespace := index.fromTemplate(d.Name, cmp.Or(body.Spec.Template, index.personal.template(d.Name)))
		namespace.override(d)
		namespace.closed = d.Annotations[ClosedAnnotation] == "true"
		index.byName[d.Name] = namespace
		for _, subject := range body.Spec.DefaultFor {
			subject.APIGroup = ""
			index.defaultFor[subject] = append(index.defaultFor[subject], namespace)
		}
	}
	l.snapshot.namespaces = index
}

// override replaces the labels and limits that a Namespace or a NamespaceTemplate sets.
func (n *Namespace) override(d *Document) {
	if len(d.Labels) > 0 {
		labels := map[string]string{} // the old map is the template's too
		maps.Copy(labels, n.Labels)
		maps.Copy(labels, d.Labels)
		n.Labels = labels
	}

	quota := d.At("spec.quota")
	quota.Decode(&struct{ Containers, Volumes, Networks, GPUs, Memory, CPUs, Pids, Disk yaml.Node }{})
	n.Quota = Quota{
		Containers: cmp.Or(count.read(quota.At("containers")), n.Quota.Containers),
		Volumes:    cmp.Or(count.read(quota.At("volumes")), n.Quota.Volumes),
		Networks:   cmp.Or(count.read(quota.At("networks")), n.Quota.Networks),
		GPUs:       cmp.Or(count.read(quota.At("gpus")), n.Quota.GPUs),
		Memory:     cmp.Or(memory.read(quota.At("memory")), n.Quota.Memory),
		NanoCPUs:   cmp.Or(cpus.read(quota.At("cpus")), n.Quota.NanoCPUs),
		Pids:       cmp.Or(count.read(quota.At("pids")), n.Quota.Pids),
		Disk:       cmp.Or(memory.read(quota.At("disk")), n.Quota.Disk),
	}

	defaults := d.At("spec.defaults")
	defaults.Decode(&struct{ Memory, CPUs, Pids yaml.Node }{})
	n.Defaults = Defaults{
		Memory:   *cmp.Or(memory.read(defaults.At("memory")), &n.Defaults.Memory),
		NanoCPUs: *cmp.Or(cpus.read(defaults.At("cpus")), &n.Defaults.NanoCPUs),
		Pids:     *cmp.Or(count.read(defaults.At("pids")), &n.Defaults.Pids),
	}
}
