package edit

import (
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"

	"dockgate/authz/policy"
	"dockgate/authz/rbac"
	"dockgate/internal/yamlfile"
)

// ReconcileOptions changes how [Reconcile] works. By default it only adds.
type ReconcileOptions struct {
	DryRun                 bool
	RemoveExtraPermissions bool
	RemoveExtraSubjects    bool
}

// What reconciling did to an object.
const (
	Created   = "created"
	Updated   = "updated"
	Unchanged = "unchanged"
	Protected = "protected" // by the autoupdate annotation
	Skipped   = "skipped"   // not a role or a binding
)

// Change is what happened to one object.
type Change struct {
	Kind            string      `json:"kind"`
	Namespace       string      `json:"namespace,omitempty"`
	Name            string      `json:"name"`
	Result          string      `json:"result"`
	File            string      `json:"file,omitempty"`
	AddedRules      []rbac.Rule `json:"addedRules,omitempty"`
	RemovedRules    []rbac.Rule `json:"removedRules,omitempty"`
	AddedSubjects   []rbac.Ref  `json:"addedSubjects,omitempty"`
	RemovedSubjects []rbac.Ref  `json:"removedSubjects,omitempty"`
}

// Reconcile makes the folder hold at least the roles and bindings in a manifest. Objects that
// exist are changed where they are; new ones go to a file named after the manifest.
func Reconcile(dir, name string, text []byte, options ReconcileOptions) (changes []Change, err error) {
	wanted, err := policy.ReadObjects(name, text)
	if err != nil {
		return nil, err
	}
	base := filepath.Base(name)
	file := filepath.Join(dir, fileName(base[:len(base)-len(filepath.Ext(base))]))
	err = apply(dir, options.DryRun, func(e *Editor) (err error) {
		changes, err = e.reconcile(wanted, file, options)
		return err
	})
	return changes, err
}

func (e *Editor) reconcile(wanted []policy.Object, file string, options ReconcileOptions) (changes []Change, err error) {
	for _, want := range wanted {
		change := Change{Kind: want.Kind, Namespace: want.Namespace, Name: want.Name, File: file}
		switch have := e.Find(want.Kind, want.Namespace, want.Name); {
		case want.Role == nil && want.Binding == nil:
			change.Result = Skipped
			change.File = ""
		case have == nil:
			change.Result = Created
			err = e.create(file, want.Node)
			if want.Role != nil {
				change.AddedRules = want.Role.Rules
			} else {
				change.AddedSubjects = want.Binding.Subjects
			}
		case have.Annotations["rbac.authorization.kubernetes.io/autoupdate"] == "false":
			change.Result = Protected
			change.File = have.File
		default:
			err = e.update(have.Object(), want, options, &change)
		}
		if err != nil {
			return nil, err
		}
		changes = append(changes, change)
	}
	return changes, nil
}

// step is one change to a document's node.
type step func(root *yaml.Node)

func (e *Editor) update(have, want policy.Object, options ReconcileOptions, change *Change) (err error) {
	steps := slices.Concat(
		addKeys("labels", have.Labels, want.Labels),
		addKeys("annotations", have.Annotations, want.Annotations),
	)
	if want.Role == nil {
		steps = append(steps, bindingSteps(have, want, options.RemoveExtraSubjects, change)...)
	} else if (have.Role.Aggregation == nil) != (want.Role.Aggregation == nil) {
		return fmt.Errorf("ClusterRole %q has an aggregationRule in only one of %s and %s; "+
			"to add rules to an aggregated role, put them in a ClusterRole with a label that it selects", want.Name, have.File, want.File)
	} else {
		steps = append(steps, roleSteps(have, want, options.RemoveExtraPermissions, change)...)
	}
	if len(steps) == 0 {
		change.Result = Unchanged
		change.File = have.File
		return nil
	}
	change.Result = Updated
	root := have.Node
	if have.BuiltIn {
		err = e.create(change.File, root) // the changed copy replaces the built-in object
	} else {
		change.File = have.File
		root, err = e.open(have.Document)
	}
	for _, next := range steps {
		if err == nil {
			next(root)
		}
	}
	return err
}

func roleSteps(have, want policy.Object, removeExtra bool, change *Change) (steps []step) {
	if want.Role.Aggregation != nil {
		in := func(list []rbac.Selector) func(rbac.Selector) bool {
			return func(s rbac.Selector) bool {
				return slices.ContainsFunc(list, func(other rbac.Selector) bool { return reflect.DeepEqual(s, other) })
			}
		}
		steps, _, _ = mergeList(want, have.Role.Aggregation.Selectors, want.Role.Aggregation.Selectors, in, removeExtra, "aggregationRule",
			"clusterRoleSelectors")
		return steps
	}
	steps, change.AddedRules, change.RemovedRules = mergeList(want, have.Role.Rules, want.Role.Rules, rbac.Coverage, removeExtra, "rules")
	return steps
}

func bindingSteps(have, want policy.Object, removeExtra bool, change *Change) (steps []step) {
	in := func(list []rbac.Ref) func(rbac.Ref) bool {
		set := make(map[[2]string]bool, len(list))
		for _, subject := range list {
			set[[2]string{subject.Kind, subject.Name}] = true
		}
		return func(subject rbac.Ref) bool { return set[[2]string{subject.Kind, subject.Name}] }
	}
	// Those who were given the old role must not come by the new one unasked.
	otherRole := !have.Binding.RoleRef.Is(want.Binding.RoleRef)
	steps, change.AddedSubjects, change.RemovedSubjects = mergeList(want, have.Binding.Subjects, want.Binding.Subjects, in,
		removeExtra || otherRole, "subjects")
	if otherRole {
		steps = append(steps, func(root *yaml.Node) {
			yamlfile.Child(root, yaml.ScalarNode, "roleRef", "kind").SetString(want.Binding.RoleRef.Kind)
			yamlfile.Child(root, yaml.ScalarNode, "roleRef", "name").SetString(want.Binding.RoleRef.Name)
		})
	}
	return steps
}

// mergeList plans the change to the list at path: out go, if asked, the items that the wanted
// ones do not cover, and in come the wanted items that the rest do not cover.
func mergeList[T any](
	source policy.Object, have, want []T, coverage func([]T) func(T) bool, removeExtra bool, path ...string,
) (steps []step, added, removed []T) {
	var kept []T
	var keptAt, addedAt []int
	wanted := coverage(want)
	for i, item := range have {
		if removeExtra && !wanted(item) {
			removed = append(removed, item)
		} else {
			kept = append(kept, item)
			keptAt = append(keptAt, i)
		}
	}
	held := coverage(kept)
	for i, item := range want {
		if !held(item) {
			added = append(added, item)
			addedAt = append(addedAt, i)
		}
	}
	if len(added)+len(removed) == 0 {
		return nil, nil, nil
	}
	return []step{func(root *yaml.Node) {
		list := yamlfile.Child(root, yaml.SequenceNode, path...)
		from := yamlfile.Child(source.Node, yaml.SequenceNode, path...)
		old := list.Content
		list.Content = nil
		for _, i := range keptAt {
			list.Content = append(list.Content, old[i])
		}
		for _, i := range addedAt {
			list.Content = append(list.Content, from.Content[i])
		}
	}}, added, removed
}

// addKeys plans to add the labels or annotations that are missing. Existing values win.
func addKeys(field string, have, want map[string]string) (steps []step) {
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if _, exists := have[key]; !exists {
			steps = append(steps, func(root *yaml.Node) {
				yamlfile.Child(root, yaml.ScalarNode, "metadata", field, key).SetString(want[key])
			})
		}
	}
	return steps
}
