package policy

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/internal/suggest"
)

// authorizerType is one value of "type" in an AuthorizationConfiguration.
type authorizerType struct {
	name string
	// settings is the key of the type's own settings. A type that has some may be repeated.
	settings string
	// standard types form the chain, in the table's order, when no file lists one.
	standard bool
	// build reports any problem through settings; its result is then not used.
	build func(l *loader, name string, settings section) authz.Authorizer
}

var authorizerTypes = []authorizerType{
	{name: "Node", standard: true, build: buildNode},
	{name: "RBAC", standard: true, build: func(l *loader, _ string, _ section) authz.Authorizer { return l.rbac }},
	{name: "Webhook", settings: "webhook", build: buildWebhook},
	{name: "ABAC", settings: "abac", build: buildABAC},
	{name: "AlwaysAllow", build: always(authz.Allow)},
	{name: "AlwaysDeny", build: always(authz.Deny)},
}

func always(decision authz.Decision) func(*loader, string, section) authz.Authorizer {
	return func(*loader, string, section) authz.Authorizer { return authz.Always(decision) }
}

// configuration is the keys of an AuthorizationConfiguration.
type configuration struct {
	Authorizers yaml.Node `yaml:"authorizers"`
	Plugins     yaml.Node `yaml:"plugins"`
}

// configuration returns the AuthorizationConfiguration, or an absent section if there is none.
func (l *loader) configuration() section {
	if documents := l.take("AuthorizationConfiguration"); len(documents) > 0 {
		return documents[0].section
	}
	return section{loader: l, file: l.Dir}
}

func compileChain(l *loader) {
	config := l.configuration()
	for _, d := range l.take("AuthorizationConfiguration") {
		if d.decode(&configuration{}); d.node != config.node {
			d.failf("there is already an AuthorizationConfiguration at %s:%d; merge the two", config.file, config.line)
		}
	}
	var chain authz.Chain
	if listed := config.at("authorizers"); listed.node != nil {
		chain = l.listedChain(listed)
	} else {
		for _, t := range authorizerTypes {
			if name := strings.ToLower(t.name); t.standard {
				chain = append(chain, authz.Link{Name: name, Authorizer: t.build(l, name, listed)})
			}
		}
	}
	l.snapshot.Chain = chain
	// AlwaysDeny only marks the end of a chain, which must not cut off the gateway's own role.
	end := slices.IndexFunc(chain, func(link authz.Link) bool { _, always := link.Authorizer.(authz.Always); return always })
	if end < 0 {
		end = len(chain)
	}
	l.snapshot.Lookups = slices.Insert(slices.Clone(chain), end, authz.Link{Name: "look-ups", Authorizer: l.lookups})
}

func (l *loader) listedChain(listed section) (chain authz.Chain) {
	if len(listed.node.Content) == 0 {
		listed.failf("list at least one, such as {type: RBAC, name: rbac}")
		return nil
	}
	var typeNames []string
	for _, t := range authorizerTypes {
		typeNames = append(typeNames, t.name)
	}
	usedTypes, usedNames := map[string]bool{}, map[string]bool{}
	for _, item := range listed.items() {
		var entry struct{ Type, Name string }
		item.at("type").decode(&entry.Type)
		row := slices.Index(typeNames, entry.Type)
		if row < 0 {
			item.at("type").fail(suggest.Unknown("type", entry.Type, typeNames))
			continue
		}
		t := authorizerTypes[row]
		item.decode(&entry, strings.Fields(t.settings)...)
		name := cmp.Or(entry.Name, strings.ToLower(t.name))
		switch settings := item.at(t.settings); {
		case usedTypes[t.name] && t.settings == "":
			item.at("type").failf("%s is already in the chain; remove one", t.name)
		case usedNames[name]:
			item.at("name").failf("another authorizer is named %q; give each its own name", name)
		case settings.node == nil:
			settings.failf("is missing; type %s needs its settings there", t.name)
		default:
			chain = append(chain, authz.Link{Name: name, Authorizer: t.build(l, name, settings)})
		}
		usedTypes[t.name], usedNames[name] = true, true
	}
	return chain
}
