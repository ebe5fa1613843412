package namespace

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/docker/docker/api/types/versions"
	"github.com/go-faster/jx"

	"dockgate/engine"
)

// legacyFields stand at the top of NetworkSettings, and repeat those of the default bridge's endpoint.
var legacyFields = []string{"EndpointID", "Gateway", "GlobalIPv6Address", "GlobalIPv6PrefixLen", "IPAddress", "IPPrefixLen", "IPv6Gateway", "MacAddress"}

const (
	networkKeys = "Networks.{}"
	aliasLists  = "Networks.*.Aliases"
	dnsNames    = "Networks.*.DNSNames"
)

var settingsShape = func() *engine.Shape {
	spots := []engine.Spot{{Path: networkKeys}, {Path: aliasLists}, {Path: dnsNames}}
	for _, field := range legacyFields {
		spots = append(spots, engine.Spot{Path: field})
	}
	return engine.NewShape(spots...)
}()

// networkSettings maps a container's NetworkSettings, and makes the namespace's bridge look like the default one.
func (m *mapper) networkSettings(settings []byte) ([]byte, error) {
	onBridge := member(member(settings, "Networks"), m.prefix+bridge)
	ownNetwork, hasLegacy := false, false
	mapped, err := settingsShape.Edit(make([]byte, 0, len(settings)+128), settings, func(spot *engine.Spot, value []byte) ([]byte, error) {
		switch spot.Path {
		case networkKeys:
			plain := m.mention(value)
			ownNetwork = len(plain) != len(value)
			return plain, nil
		case aliasLists, dnsNames:
			return m.dnsList(spot, value, ownNetwork)
		}
		hasLegacy = true
		if own := member(onBridge, spot.Path); own != nil {
			return own, nil
		}
		return value, nil
	})
	if err != nil || hasLegacy || onBridge == nil || m.Version == "" || !versions.LessThan(m.Version, engine29) {
		return mapped, err
	}
	// Engine 29 gives an old client these fields only for a container on the real default bridge.
	mapped = mapped[:len(mapped)-1]
	for _, field := range legacyFields {
		if own := member(onBridge, field); own != nil {
			mapped = fmt.Appendf(mapped, ",%q:%s", field, own)
		}
	}
	return append(mapped, '}'), nil
}

// dnsList undoes withAlias.
func (m *mapper) dnsList(spot *engine.Spot, value []byte, ownNetwork bool) ([]byte, error) {
	if value[0] != '[' {
		return value, nil
	}
	var names []string
	if err := json.Unmarshal(value, &names); err != nil {
		return nil, err
	}
	switch {
	case !ownNetwork:
		for i, name := range names {
			names[i] = strings.TrimPrefix(name, m.prefix)
		}
	case spot.Path == aliasLists:
		names = withoutAlias(names, m.container)
	case len(names) > 0: // the stored name comes first, and the alias repeats it
		first, _ := m.plain(names[0])
		names = append([]string{first}, withoutAlias(names[1:], first)...)
	}
	if len(names) == 0 {
		names = nil
	}
	return encode(names), nil
}

// member returns the JSON of one member of an object, or nil.
func member(object []byte, key string) []byte {
	if object == nil {
		return nil
	}
	var d jx.Decoder
	d.ResetBytes(object)
	for members, err := d.ObjIter(); err == nil && members.Next(); {
		wanted := string(members.Key()) == key
		var value jx.Raw
		if value, err = d.Raw(); wanted {
			return value
		}
	}
	return nil
}
