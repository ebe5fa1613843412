package policy

import (
	"io/fs"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"dockgate/authz/rbac"
	"dockgate/configs"
	"dockgate/internal/suggest"
)

// loader is the state of one reading of the folder.
type loader struct {
	Options
	snapshot *Snapshot
	problems Problems

	documents []*document
	byID      map[identity]*document
	taken     []string // the kinds that compilers asked for
	outside   []string // the folders of other files that the policy names
	rbac      *rbac.Authorizer
	lookups   *rbac.Authorizer
}

// identity is what no two documents share.
type identity struct{ kind, namespace, name string }

// metadata is what dockgate reads of an object's metadata.
type metadata struct {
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

// document is one object of the policy.
type document struct {
	section
	metadata
	Kind    string
	builtIn bool
}

func (d *document) id() identity { return identity{d.Kind, d.Namespace, d.Name} }

// decode fills target from the keys beside apiVersion, kind and metadata.
func (d *document) decode(target any) bool { return d.section.decode(target, headerKeys...) }

// named reports a missing name, and a namespace that is missing or does not belong.
func (d *document) named(namespaced bool) bool {
	switch {
	case d.Name == "":
		d.at("metadata.name").failf("is missing; every %s needs a name", d.Kind)
	case namespaced && d.Namespace == "":
		d.at("metadata.namespace").failf("is missing; name the namespace, or make this a Cluster%s", d.Kind)
	case !namespaced && d.Namespace != "":
		d.at("metadata.namespace").failf("a %s applies in every namespace; remove this, or use a kind that belongs to one", d.Kind)
	default:
		return true
	}
	return false
}

func newLoader(options Options) *loader {
	return &loader{Options: options, snapshot: &Snapshot{Objects: map[string]int{}}, byID: map[identity]*document{}}
}

func load(options Options, folder *listing) *loader {
	l := newLoader(options)
	l.problems.add(folder.problems...)
	l.addFiles(folder.files, folder.read)
	l.addBuiltIns()
	for _, compile := range compilers {
		compile(l)
	}
	for _, d := range l.documents {
		if !slices.Contains(l.taken, d.Kind) && !l.problems.full() {
			d.at("kind").fail(suggest.Unknown("kind", d.Kind, l.taken))
		}
		if !d.builtIn {
			l.snapshot.Objects[d.Kind]++
		}
	}
	l.snapshot.Warnings.sort()
	return l
}

func (l *loader) err() error {
	if len(l.problems) == 0 {
		return nil
	}
	l.problems.sort()
	return l.problems
}

// take returns the documents of some kinds, in the order of their files, and makes the kinds known.
func (l *loader) take(kinds ...string) (documents []*document) {
	l.taken = append(l.taken, kinds...)
	for _, d := range l.documents {
		if slices.Contains(kinds, d.Kind) {
			documents = append(documents, d)
		}
	}
	return documents
}

// resolve turns the name of a file that a document refers to into a path, counting from the
// policy folder, and has the file's folder watched. An empty name stays empty.
func (l *loader) resolve(name string) string {
	if name == "" {
		return ""
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(l.Dir, name)
	}
	l.outside = append(l.outside, filepath.Dir(name))
	return name
}

// addFiles parses on every core, as that is most of the work.
func (l *loader) addFiles(files []entry, read func(path string) ([]byte, error)) {
	roots, problems := make([][]*yaml.Node, len(files)), make([]*Problem, len(files))
	var workers sync.WaitGroup
	stride := runtime.GOMAXPROCS(0)
	for first := range stride {
		workers.Go(func() {
			for i := first; i < len(files); i += stride {
				if data, err := read(files[i].path); err != nil {
					problems[i] = new(fileProblem(files[i].path, err))
				} else {
					roots[i], problems[i] = parse(files[i].path, data)
				}
			}
		})
	}
	workers.Wait()
	for i, file := range files {
		if problems[i] != nil {
			l.problems.add(*problems[i])
		}
		for _, root := range roots[i] {
			l.add(file.path, root)
		}
	}
}

const builtInPrefix = "built-in "

// addBuiltIns adds the embedded objects that no file replaces.
func (l *loader) addBuiltIns() {
	names, _ := fs.Glob(configs.Roles, "roles/*.yaml") // fails only on a bad pattern
	files := make([]entry, len(names))
	for i, name := range names {
		files[i].path = builtInPrefix + name
	}
	first := len(l.documents)
	own := l.byID
	l.byID = map[identity]*document{}
	l.addFiles(files, func(path string) ([]byte, error) {
		return configs.Roles.ReadFile(strings.TrimPrefix(path, builtInPrefix))
	})
	builtIns := slices.Clone(l.documents[first:])
	l.documents, l.byID = l.documents[:first], own
	for _, d := range builtIns {
		if d.builtIn = true; own[d.id()] == nil {
			l.documents, own[d.id()] = append(l.documents, d), d
		}
	}
}

// add takes in a document, or the items of a list of them.
func (l *loader) add(file string, root *yaml.Node) {
	d := &document{section: section{loader: l, file: file, node: root, line: root.Line}}
	if !d.at("kind").decode(&d.Kind) {
		return
	}
	if items := d.at("items"); root.Kind == yaml.SequenceNode || strings.HasSuffix(d.Kind, "List") && items.node != nil {
		if root.Kind == yaml.SequenceNode {
			items = d.section
		} else {
			d.decode(&struct{ Items yaml.Node }{})
		}
		for _, item := range items.items() {
			l.add(file, item.node)
		}
		return
	}
	if d.Kind == "" {
		d.failf(`kind is missing; start each document with a line such as "kind: ClusterRole", and keep other files out of the policy folder`)
		return
	}
	if !d.at("metadata").decode(&d.metadata, serverMetadata...) && d.Name == "" {
		return
	}
	if first := l.byID[d.id()]; first != nil && d.Name != "" {
		d.at("metadata.name").failf("%s %q is already defined at %s:%d; rename or remove one", d.Kind, d.Name, first.file, first.line)
		return
	}
	l.documents, l.byID[d.id()] = append(l.documents, d), d
}
