package namespace

import (
	"fmt"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/versions"

	"dockgate/engine"
)

// legacyFields stand at the top of NetworkSettings, and repeat those of the default bridge's endpoint.
var legacyFields = [...]string{
	"EndpointID", "Gateway", "GlobalIPv6Address", "GlobalIPv6PrefixLen", "IPAddress", "IPPrefixLen", "IPv6Gateway", "MacAddress",
}

const (
	networkKeys  = "Networks.{}"
	endpointPath = "Networks.*."
	aliasLists   = endpointPath + "Aliases"
	dnsNames     = endpointPath + "DNSNames"
)

var settingsSchema = func() *engine.ReplySchema {
	replyFields := []engine.ReplyField{{Path: networkKeys}, {Path: aliasLists}, {Path: dnsNames}}
	for _, field := range legacyFields {
		replyFields = append(replyFields, engine.ReplyField{Path: field})
	}
	return engine.NewReplySchema(replyFields...)
}()

// networkSettings maps a container's NetworkSettings, and makes the namespace's bridge look like the default one.
func (m *mapper) networkSettings(settings []byte) ([]byte, error) {
	onBridge, err := m.bridgeFields(settings)
	if err != nil {
		return nil, err
	}
	ownNetwork, hasLegacy := false, false
	out := make([]byte, 0, len(settings)+128)
	mapped, err := settingsSchema.Edit(out, settings, func(field *engine.ReplyField, value []byte) ([]byte, error) {
		switch field.Path {
		case networkKeys:
			plain := m.mention(value)
			ownNetwork = len(plain) != len(value)
			return plain, nil
		case aliasLists, dnsNames:
			return m.dnsList(field, value, ownNetwork)
		}
		hasLegacy = true
		if own := onBridge[slices.Index(legacyFields[:], field.Path)]; own != nil {
			return own, nil
		}
		return value, nil
	})
	if err != nil || hasLegacy || m.Version == "" || !versions.LessThan(m.Version, engine29) {
		return mapped, err
	}
	// Engine 29 gives an old client these fields only for a container on the real default bridge.
	for i, field := range legacyFields {
		if own := onBridge[i]; own != nil {
			mapped = fmt.Appendf(mapped[:len(mapped)-1], ",%q:%s}", field, own)
		}
	}
	return mapped, nil
}

// dnsList undoes withAlias. The names stay JSON strings, as neither the prefix nor a container's name
// has anything to escape.
func (m *mapper) dnsList(field *engine.ReplyField, value []byte, ownNetwork bool) ([]byte, error) {
	if value[0] != '[' {
		return value, nil
	}
	var names []string
	err := eachRowSchema.Read(value, func(_ *engine.ReplyField, name []byte) ([]byte, error) {
		names = append(names, string(name))
		return name, nil
	})
	plain := func(name string) string {
		if rest, stored := strings.CutPrefix(name, `"`+m.prefix); stored {
			return `"` + rest
		}
		return name
	}
	switch {
	case !ownNetwork:
		for i, name := range names {
			names[i] = plain(name)
		}
	case field.Path == aliasLists:
		names = withoutAlias(names, `"`+m.container+`"`)
	case len(names) > 0: // the stored name comes first, and the alias repeats it
		first := plain(names[0])
		names = append([]string{first}, withoutAlias(names[1:], first)...)
	}
	if len(names) == 0 {
		return []byte("null"), err
	}
	return []byte("[" + strings.Join(names, ",") + "]"), err
}

var endpointSchema = func() *engine.ReplySchema {
	replyFields := []engine.ReplyField{{Path: networkKeys}}
	for _, field := range legacyFields {
		replyFields = append(replyFields, engine.ReplyField{Path: endpointPath + field})
	}
	return engine.NewReplySchema(replyFields...)
}()

// bridgeFields returns the JSON of each legacy field in the endpoint on the namespace's bridge.
func (m *mapper) bridgeFields(settings []byte) (values [len(legacyFields)][]byte, err error) {
	err = endpointSchema.Read(settings, func(field *engine.ReplyField, value []byte) ([]byte, error) {
		if field.Path == networkKeys {
			return value, omitUnless(text(value) == m.prefix+bridge)
		}
		values[slices.Index(legacyFields[:], field.Path[len(endpointPath):])] = value
		return value, nil
	})
	return values, err
}
