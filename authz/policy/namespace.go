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
	"dockgate/internal/yamlfile"
)

// KindNamespace is the kind of the document that defines a namespace.
const KindNamespace = "Namespace"

// Namespace is a Docker of one's own.
type Namespace struct {
	Name     string
	Labels   map[string]string
	Quota    Quota
	Defaults Defaults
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
}

// Namespaces returns every namespace, by name.
func (n *namespaces) Namespaces() []*Namespace {
	return slices.SortedFunc(maps.Values(n.byName), func(a, b *Namespace) int { return cmp.Compare(a.Name, b.Name) })
}

// NamespaceFor returns the namespace that a user's requests act in: the one in the
// certificate, else the one whose defaultFor names the user or a group. Nil is host-wide.
func (n *namespaces) NamespaceFor(user authz.User, fromCertificate string) (*Namespace, error) {
	if fromCertificate != "" {
		if found := n.byName[fromCertificate]; found != nil {
			return found, nil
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
	return found, nil
}

// CheckNamespace is the error, for administrators only, if no file defines the namespace.
// The empty name is host-wide.
func (n *namespaces) CheckNamespace(name string) error {
	if name == "" || n.byName[name] != nil {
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
	DefaultFor []rbac.Ref `yaml:"defaultFor"`
	Quota      struct{ Containers, Volumes, Networks, GPUs, Memory, CPUs, Pids, Disk yaml.Node }
	Defaults   struct{ Memory, CPUs, Pids yaml.Node }
	Finalizers []string // in every Namespace that Kubernetes exports
}

func (l *loader) compileNamespaces() {
	index := namespaces{map[string]*Namespace{}, map[rbac.Ref][]*Namespace{}}
	for _, d := range l.take(KindNamespace) {
		var body struct{ Spec namespaceSpec }
		d.Decode(&body)
		if d.named(false) {
			d.At("metadata.name").Fail(authz.CheckNamespaceName(d.Name))
		}
		d.Fail(rbac.ValidateSubjects("spec.defaultFor", body.Spec.DefaultFor))
		namespace := &Namespace{Name: d.Name, Labels: d.Labels}
		namespace.readLimits(d.At("spec.quota"), d.At("spec.defaults"))
		index.byName[d.Name] = namespace
		for _, subject := range body.Spec.DefaultFor {
			subject.APIGroup = ""
			index.defaultFor[subject] = append(index.defaultFor[subject], namespace)
		}
	}
	l.snapshot.namespaces = index
}

func (n *Namespace) readLimits(quota, defaults yamlfile.Section) {
	n.Quota = Quota{
		Containers: count.read(quota.At("containers")),
		Volumes:    count.read(quota.At("volumes")),
		Networks:   count.read(quota.At("networks")),
		Memory:     memory.read(quota.At("memory")),
		NanoCPUs:   cpus.read(quota.At("cpus")),
		GPUs:       count.read(quota.At("gpus")),
		Pids:       count.read(quota.At("pids")),
		Disk:       memory.read(quota.At("disk")),
	}
	within := func(u unit, key string, limit *int64) int64 {
		value := u.read(defaults.At(key))
		if value == nil {
			return 0
		}
		if limit != nil && *value > *limit {
			defaults.At(key).Failf("is more than the whole quota, so no container could start; lower it or raise the quota")
		}
		return *value
	}
	n.Defaults = Defaults{within(memory, "memory", n.Quota.Memory), within(cpus, "cpus", n.Quota.NanoCPUs), within(count, "pids", n.Quota.Pids)}
}
