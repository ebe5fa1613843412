package edit

import (
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"dockgate/authz/policy"
	"dockgate/authz/rbac"
	"dockgate/internal/yamlfile"
)

// The fields, beside a binding's, that list users and groups.
const (
	defaultFor  = "spec.defaultFor"
	personalFor = "spec.personalFor"
)

// lists returns a test of whether the item of a document's field at an index is the subject, and whether any is.
func lists(d *policy.Document, field string, subject rbac.Ref) (isAt func(int) bool, found bool) {
	var listed []rbac.Ref
	if node := d.At(field).Node; node != nil {
		_ = node.Decode(&listed) // the folder has loaded
	}
	return func(i int) bool { return i < len(listed) && listed[i].Is(subject) }, slices.ContainsFunc(listed, subject.Is)
}

// dropSubject takes the subject out of a list. The changed copy of a built-in object replaces it.
func (e *Editor) dropSubject(d *policy.Document, subject rbac.Ref, field string) (err error) {
	root := d.Node
	if d.BuiltIn {
		err = e.create(filepath.Join(e.dir, fileName(d.Name)), root)
	} else {
		root, err = e.open(d)
	}
	if err == nil {
		isAt, _ := lists(d, field, subject)
		dropItems(yamlfile.Child(root, yaml.SequenceNode, strings.Split(field, ".")...), isAt)
	}
	return err
}

// dropItems keeps the comments above and below an item, which may be about its neighbours too.
func dropItems(list *yaml.Node, chosen func(index int) bool) {
	var kept []*yaml.Node
	var orphaned string
	join := func(comments ...string) string {
		return strings.Join(slices.DeleteFunc(comments, func(text string) bool { return text == "" }), "\n")
	}
	for i, item := range list.Content {
		if chosen(i) {
			orphaned = join(orphaned, item.HeadComment, item.FootComment)
			continue
		}
		item.HeadComment = join(orphaned, item.HeadComment)
		orphaned = ""
		kept = append(kept, item)
	}
	list.Content = kept
	if len(kept) > 0 {
		kept[len(kept)-1].FootComment = join(kept[len(kept)-1].FootComment, orphaned)
		return
	}
	list.Style = yaml.FlowStyle
	list.LineComment = strings.ReplaceAll(join(list.LineComment, orphaned), "\n", " ")
}

func appendItem(list *yaml.Node, value any) error {
	item := &yaml.Node{}
	list.Content = append(list.Content, item)
	return item.Encode(value)
}

// dropFrom takes the subject out of a field of the chosen documents of a kind, and returns those.
func (e *Editor) dropFrom(kind, field string, subject rbac.Ref, chosen func(name string) bool) (left []*policy.Document, err error) {
	for _, d := range e.Documents(kind) {
		if _, found := lists(d, field, subject); !found || !chosen(d.Name) {
			continue
		}
		if err := e.dropSubject(d, subject, field); err != nil {
			return nil, err
		}
		left = append(left, d)
	}
	return left, nil
}

// DropDefaults takes the subject out of the defaultFor of the chosen namespaces, and returns those.
func (e *Editor) DropDefaults(subject rbac.Ref, chosen func(namespace string) bool) ([]*policy.Document, error) {
	return e.dropFrom(policy.KindNamespace, defaultFor, subject, chosen)
}

// DropPersonal takes the subject out of every template's personalFor, and returns those templates.
func (e *Editor) DropPersonal(subject rbac.Ref) ([]*policy.Document, error) {
	return e.dropFrom(policy.KindNamespaceTemplate, personalFor, subject, func(string) bool { return true })
}

// SetDefault puts the subject in the defaultFor of one namespace, or with an empty name of none. The new
// entry is written first: with two, a user is refused, and with none they would be host-wide.
func (e *Editor) SetDefault(subject rbac.Ref, namespace string) error {
	done := namespace == ""
	if d := e.Find(policy.KindNamespace, "", namespace); d != nil {
		_, done = lists(d, defaultFor, subject)
	}
	if !done {
		root, err := e.openNamespace(namespace)
		if err != nil {
			return err
		}
		if err := appendItem(yamlfile.Child(root, yaml.SequenceNode, strings.Split(defaultFor, ".")...), subject); err != nil {
			return err
		}
	}
	_, err := e.DropDefaults(subject, func(name string) bool { return name != namespace })
	return err
}

// openNamespace returns the node through which a namespace is changed, and defines it if no file does.
func (e *Editor) openNamespace(name string) (*yaml.Node, error) {
	if defined := e.Find(policy.KindNamespace, "", name); defined != nil {
		return e.open(defined)
	}
	return e.createNamespace(name)
}

// Close shuts a personal namespace to its user. See [policy.ClosedAnnotation].
func (e *Editor) Close(namespace string) error { return e.setClosed(namespace, "true") }

// Reopen undoes [Editor.Close], and reports whether there was anything to undo.
func (e *Editor) Reopen(namespace string) (bool, error) {
	if d := e.Find(policy.KindNamespace, "", namespace); d == nil || d.Annotations[policy.ClosedAnnotation] != "true" {
		return false, nil
	}
	return true, e.setClosed(namespace, "false")
}

func (e *Editor) setClosed(namespace, value string) error {
	root, err := e.openNamespace(namespace)
	if err == nil {
		yamlfile.Child(root, yaml.ScalarNode, "metadata", "annotations", policy.ClosedAnnotation).SetString(value)
	}
	return err
}
