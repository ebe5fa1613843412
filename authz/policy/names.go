package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/rbac"
	"dockgate/engine"
	"dockgate/internal/suggest"
	"dockgate/internal/yamlfile"
)

// Nameless reports whether requests put the question with no name, as lists, prunes and most
// creates do, so that only a rule without resourceNames allows it.
func Nameless(a authz.Attributes) bool {
	return a.Subresource == "" && nameless()[engine.Right(a.Verb+" "+a.Resource)]
}

var nameless = sync.OnceValue(func() map[engine.Right]bool {
	needs := map[engine.Right]bool{}
	for _, route := range engine.Routes {
		needs[route.Right] = true
	}
	for _, route := range engine.Routes {
		for _, field := range route.Fields {
			if field.Main {
				delete(needs, route.Right)
			}
			for _, need := range field.Rights {
				delete(needs, need)
			}
		}
	}
	return needs
})

// CheckName says so if requests never carry a's name as it is spelled, so that a rule with it
// would match nothing.
func CheckName(a authz.Attributes) error {
	spelled := a.Name
	switch {
	case a.Name == "":
	case Nameless(a):
		return fmt.Errorf("%s on %s is never asked for one name; leave %q out", a.Verb, a.Resource, a.Name)
	case a.Resource == "privileges":
		var known []string
		for _, privilege := range host.Privileges {
			known = append(known, privilege.Name)
		}
		if !slices.Contains(known, a.Name) {
			return suggest.Unknown("privilege", a.Name, known)
		}
	case a.Resource == "capabilities":
		spelled = strings.TrimPrefix(strings.ToUpper(a.Name), "CAP_")
	case a.Resource == authz.HostPorts && a.Name != authz.RandomPorts:
		ports, ok := engine.ParsePortRange(a.Name)
		if !ok || ports.First == 0 {
			return fmt.Errorf("%q is not a port such as 8080, a range such as 8000-8099, or %q", a.Name, authz.RandomPorts)
		}
		spelled = ports.String()
	case a.Resource == host.GPUs:
		spelled, _ = host.GPUName(a.Name)
	case a.Resource == "hostpaths":
		spelled = path.Clean("/" + a.Name)
	case a.Resource == "images" && a.Verb != "create" && a.Subresource != "save": // those can name all of a repository's tags
		if !engine.MayBeID(a.Name) {
			spelled = engine.ImageName(a.Name, false)
		}
	case a.Resource == "images":
		spelled = engine.ImageName(a.Name, true)
	}
	if spelled != a.Name {
		return fmt.Errorf("no request spells the name %q; write %q", a.Name, spelled)
	}
	return nil
}

// checkNames blames each name of a valid rule that matches nothing on any of the rule's resources.
func checkNames(rule rbac.Rule) error {
	var faults authz.Faults
	rule.Verbs = slices.Compact(slices.Sorted(slices.Values(rule.Verbs)))
	rule.Resources = slices.Compact(slices.Sorted(slices.Values(rule.Resources)))
	for i, name := range rule.ResourceNames {
		var fault error
		for a := range (rbac.Rule{Verbs: rule.Verbs, Resources: rule.Resources, ResourceNames: []string{name}}).Questions() {
			fault = CheckName(a)
			if fault == nil {
				break
			}
		}
		if len(faults) < yamlfile.MaxProblems {
			faults.Add(authz.Item("resourceNames", i), fault)
		}
	}
	return faults.Err()
}
