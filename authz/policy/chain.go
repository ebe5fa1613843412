package policy

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"dockgate/authz"
	"dockgate/authz/node"
	"dockgate/authz/plugin"
	"dockgate/authz/webhook"
	"dockgate/internal/suggest"
	"dockgate/internal/yamlfile"
)

// authorizerType is one value of "type" in an AuthorizationConfiguration.
type authorizerType struct {
	name string
	// settings is the key of the type's own settings. A type that has some may be repeated.
	settings string
	// build reports any problem through settings; its result is then not used.
	build func(l *loader, name string, settings yamlfile.Section) authz.Authorizer
}

var authorizerTypes = []authorizerType{
	{name: "Node", build: buildNode},
	{name: "RBAC", build: func(l *loader, _ string, _ yamlfile.Section) authz.Authorizer { return l.rbac }},
	{name: "Webhook", settings: "webhook", build: buildWebhook},
	{name: "ABAC", settings: "abac", build: buildABAC},
	{name: "AlwaysAllow", build: always(authz.Allow)},
	{name: "AlwaysDeny", build: always(authz.Deny)},
}

func always(decision authz.Decision) func(*loader, string, yamlfile.Section) authz.Authorizer {
	return func(*loader, string, yamlfile.Section) authz.Authorizer { return authz.Always(decision) }
}

// compileChain contacts no plugin or webhook: one that is down must not stop the policy from loading.
func (l *loader) compileChain() {
	config := l.Root(l.Dir, nil)
	var body struct {
		Authorizers yaml.Node
		Plugins     []plugin.Config
	}
	for i, d := range l.take("AuthorizationConfiguration") {
		if i > 0 {
			d.Failf("there is already an AuthorizationConfiguration at %s:%d; merge the two", config.File, config.Line)
			continue
		}
		config = d.Section
		if !d.Decode(&body) {
			body.Plugins = nil // or a misshapen entry is also reported as empty
		}
	}
	plugins, err := plugin.New(l.Plugins, body.Plugins, l.Daemon)
	config.Fail(err)
	l.snapshot.Plugins = plugins

	var chain authz.Chain
	if listed := config.At("authorizers"); listed.Node != nil {
		chain = l.listedChain(listed)
	} else {
		chain = authz.Chain{{Name: "node", Authorizer: buildNode(l, "node", listed)}, {Name: "rbac", Authorizer: l.rbac}}
	}
	l.snapshot.Chain = chain
	// AlwaysDeny only marks the end of a chain, which must not cut off the gateway's own role.
	end := slices.IndexFunc(chain, func(link authz.Link) bool {
		_, always := link.Authorizer.(authz.Always)
		return always
	})
	if end < 0 {
		end = len(chain)
	}
	l.snapshot.Lookups = slices.Insert(slices.Clone(chain), end, authz.Link{Name: "look-ups", Authorizer: l.lookups})
}

func (l *loader) listedChain(listed yamlfile.Section) (chain authz.Chain) {
	if len(listed.Node.Content) == 0 {
		listed.Failf("list at least one, such as {type: RBAC, name: rbac}")
		return nil
	}
	var typeNames []string
	for _, t := range authorizerTypes {
		typeNames = append(typeNames, t.name)
	}
	usedTypes := map[string]bool{}
	usedNames := map[string]bool{}
	for _, item := range listed.Items() {
		var entry struct{ Type, Name string }
		item.At("type").Decode(&entry.Type)
		row := slices.Index(typeNames, entry.Type)
		if row < 0 {
			item.At("type").Fail(suggest.Unknown("type", entry.Type, typeNames))
			continue
		}
		t := authorizerTypes[row]
		item.Decode(&entry, strings.Fields(t.settings)...)
		name := cmp.Or(entry.Name, strings.ToLower(t.name))
		switch settings := item.At(t.settings); {
		case usedTypes[t.name] && t.settings == "":
			item.At("type").Failf("%s is already in the chain; remove one", t.name)
		case usedNames[name]:
			item.At("name").Failf("another authorizer is named %q; give each its own name", name)
		case settings.Node == nil:
			settings.Failf("is missing; type %s needs its settings there", t.name)
		default:
			chain = append(chain, authz.Link{Name: name, Authorizer: t.build(l, name, settings)})
		}
		usedTypes[t.name] = true
		usedNames[name] = true
	}
	return chain
}

func buildNode(l *loader, _ string, _ yamlfile.Section) authz.Authorizer {
	l.snapshot.Nodes = node.New(l.Daemon)
	return l.snapshot.Nodes
}

func buildWebhook(l *loader, name string, settings yamlfile.Section) authz.Authorizer {
	var config webhook.Config
	if !settings.Decode(&config) {
		return nil
	}
	config.CAFile = l.resolve(config.CAFile)
	config.CertFile = l.resolve(config.CertFile)
	config.KeyFile = l.resolve(config.KeyFile)
	authorizer, err := webhook.New(name, config)
	settings.Fail(err)
	return authorizer
}
