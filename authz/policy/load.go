package policy

import (
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"dockgate/authz/rbac"
	"dockgate/internal/suggest"
	"dockgate/internal/yamlfile"
)

// loader is the state of one reading of the folder.
type loader struct {
	Options
	yamlfile.Report
	snapshot *Snapshot

	documents  []*Document
	byID       map[identity]*Document
	taken      []string // the kinds that compilers asked for
	referenced []string // the other files that the policy names
	rbac       *rbac.Authorizer
	lookups    *rbac.Authorizer
}

// identity is what no two documents share.
type identity struct{ kind, namespace, name string }

// Metadata is what dockgate reads of an object's metadata.
type Metadata struct {
	Name        string            `yaml:"name"`
	Namespace   string            `yaml:"namespace,omitempty"`
	Labels      map[string]string `yaml:"labels,omitempty"`
	Annotations map[string]string `yaml:"annotations,omitempty"`
}

// Keys that every document may have, and the metadata that Kubernetes adds to what it stores.
var (
	headerKeys     = []string{"apiVersion", "kind", "metadata", "status"}
	serverMetadata = []string{
		"uid", "resourceVersion", "generation", "generateName", "selfLink", "creationTimestamp",
		"deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "ownerReferences", "finalizers",
	}
)

// Document is one object of the policy.
type Document struct {
	yamlfile.Section
	Metadata
	Kind    string
	BuiltIn bool // it is embedded in the program, and no file replaces it
}

func (d *Document) id() identity { return identity{d.Kind, d.Namespace, d.Name} }

// Decode fills target from the keys beside apiVersion, kind and metadata.
func (d *Document) Decode(target any) bool { return d.Section.Decode(target, headerKeys...) }

// named reports a missing name, and a namespace that is missing or does not belong.
func (d *Document) named(namespaced bool) bool {
	switch {
	case d.Name == "":
		d.At("metadata.name").Failf("is missing; every %s needs a name", d.Kind)
	case namespaced && d.Namespace == "":
		d.At("metadata.namespace").Failf("is missing; name the namespace, or make this a Cluster%s", d.Kind)
	case !namespaced && d.Namespace != "":
		d.At("metadata.namespace").Failf("a %s applies in every namespace; remove this, or use a kind that belongs to one", d.Kind)
	default:
		return true
	}
	return false
}

// newLoader takes in the documents of the sources.
func newLoader(options Options, sources ...Source) *loader {
	l := &loader{Options: options, snapshot: &Snapshot{Objects: map[string]int{}}, byID: map[identity]*Document{}}
	for i := range sources {
		l.Problems.Add(sources[i].problems...)
		for _, root := range sources[i].roots {
			l.add(&sources[i], root)
		}
	}
	return l
}

// load compiles the sources, and the built-in objects that they do not replace. Each step takes
// the documents of its kinds, reports their problems and fills in its part of the snapshot.
func load(options Options, sources ...Source) *loader {
	l := newLoader(options, slices.Concat(sources, builtIns())...)
	l.compileNamespaces()
	l.compileRBAC()
	l.compileAuthentication()
	l.compileChain()
	l.compileAdmissionPolicies()
	for _, d := range l.documents {
		if !slices.Contains(l.taken, d.Kind) && !l.Problems.Full() {
			d.At("kind").Fail(suggest.Unknown("kind", d.Kind, append(l.taken, "List")))
		}
		if !d.BuiltIn {
			l.snapshot.Objects[d.Kind]++
		}
	}
	l.Warnings.Sort()
	l.snapshot.Warnings = l.Warnings
	return l
}

// take returns the documents of some kinds, in the order of their files, and makes the kinds known.
func (l *loader) take(kinds ...string) (documents []*Document) {
	l.taken = append(l.taken, kinds...)
	for _, d := range l.documents {
		if slices.Contains(kinds, d.Kind) {
			documents = append(documents, d)
		}
	}
	return documents
}

// resolve turns the name of a file that a document refers to into a path, counting from the
// policy folder, and has the file watched. An empty name stays empty.
func (l *loader) resolve(name string) string {
	if name == "" {
		return ""
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(l.Dir, name)
	}
	l.referenced = append(l.referenced, name)
	return name
}

// add takes in a document, or the items of a list of them.
func (l *loader) add(file *Source, root *yaml.Node) {
	d := &Document{Section: l.Root(file.Path, root), BuiltIn: file.builtIn}
	if !d.At("kind").Decode(&d.Kind) {
		return
	}
	if items := d.At("items"); root.Kind == yaml.SequenceNode || strings.HasSuffix(d.Kind, "List") && items.Node != nil {
		if root.Kind == yaml.SequenceNode {
			items = d.Section
		} else {
			d.Decode(&struct{ Items yaml.Node }{})
		}
		for _, item := range items.Items() {
			l.add(file, item.Node)
		}
		return
	}
	if d.Kind == "" {
		d.Failf(`kind is missing; start each document with a line such as "kind: ClusterRole", ` +
			`and keep other files out of the policy folder`)
		return
	}
	if !d.At("metadata").Decode(&d.Metadata, serverMetadata...) && d.Name == "" {
		return
	}
	if first := l.byID[d.id()]; first != nil && d.Name != "" {
		if !d.BuiltIn {
			d.At("metadata.name").Failf("%s %q is already defined at %s:%d; rename or remove one", d.Kind, d.Name, first.File, first.Line)
		}
		return
	}
	l.documents = append(l.documents, d)
	l.byID[d.id()] = d
}
