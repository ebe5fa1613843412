package edit

import (
	"go.yaml.in/yaml/v3"

	"dockgate/authz/policy"
	"dockgate/authz/rbac"
	"dockgate/internal/yamlfile"
)

// Manifest returns, as YAML, a role with the rules and its binding to user.
func Manifest(name, namespace, user string, rules []rbac.Rule) ([]byte, error) {
	return encodeManifests(roleManifests(name, namespace, userSubject(user), rules))
}

type header struct {
	Kind     string          `yaml:"kind"`
	Metadata policy.Metadata `yaml:"metadata,flow"`
}

func scopedHeader(kind, name, namespace string) header {
	if namespace == "" {
		kind = "Cluster" + kind
	}
	return header{kind, policy.Metadata{Name: name, Namespace: namespace}}
}

func roleManifests(name, namespace string, subject rbac.Ref, rules []rbac.Rule) []any {
	role := struct {
		Header header    `yaml:",inline"`
		Role   rbac.Role `yaml:",inline"`
	}{scopedHeader(rbac.KindRole, name, namespace), rbac.Role{Rules: rules}}
	return []any{role, bindingManifest(name, namespace, rbac.Ref{Kind: role.Header.Kind, Name: name}, subject)}
}

func bindingManifest(name, namespace string, role, subject rbac.Ref) any {
	return struct {
		Header  header       `yaml:",inline"`
		Binding rbac.Binding `yaml:",inline"`
	}{
		scopedHeader(rbac.KindRoleBinding, name, namespace),
		rbac.Binding{RoleRef: role, Subjects: []rbac.Ref{subject}},
	}
}

func encodeManifests(manifests []any) ([]byte, error) {
	nodes := make([]*yaml.Node, len(manifests))
	for i, object := range manifests {
		nodes[i] = &yaml.Node{}
		if err := nodes[i].Encode(object); err != nil {
			return nil, err
		}
	}
	return yamlfile.Encode(nodes)
}

func userSubject(name string) rbac.Ref { return rbac.Ref{Kind: rbac.KindUser, Name: name} }
