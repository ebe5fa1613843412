package namespace

import (
	"regexp"
	"strings"
	"unicode"

	"dockgate/engine"
	"dockgate/proxy/images"
)

const (
	// storedPrefix starts the stored name of every container, volume and network of a namespace's.
	storedPrefix = "ns-"
	// ownerLabel marks anonymous volumes, whose names the daemon chooses.
	ownerLabel = "dockgate.namespace"
	// bridge is the plain name of a namespace's default network.
	bridge = "bridge"
)

// Space is one namespace's part of the daemon.
type Space struct {
	*Manager
	name, prefix string
}

// Space returns the namespace with that name, whether or not the policy still defines it.
func (m *Manager) Space(name string) Space { return Space{m, name, storedPrefix + name + "__"} }

// ownerOf returns the namespace that a stored name belongs to, or "" for one of the host's.
// Namespace names have no underscore, so the first one ends the prefix.
func ownerOf(stored string) string {
	rest, prefixed := strings.CutPrefix(strings.TrimPrefix(stored, "/"), storedPrefix)
	name, rest, _ := strings.Cut(rest, "_")
	if !prefixed || !strings.HasPrefix(rest, "_") {
		return ""
	}
	return name
}

// IsStored reports whether a name on the daemon belongs to a namespace.
func IsStored(name string) bool { return ownerOf(name) != "" }

// Stored is the daemon's name for one of the namespace's containers, volumes or networks.
func (s Space) Stored(plain string) string { return s.prefix + plain }

// plain returns the name by which the namespace knows a stored one, and whether it is its own.
func (s Space) plain(stored string) (name string, own bool) {
	return strings.CutPrefix(strings.TrimPrefix(stored, "/"), s.prefix)
}

// Text maps the stored names in a message of the daemon's back to plain ones.
func (s Space) Text(message string) string {
	plain := func(name string) string { return name[len(s.prefix):] }
	return engine.ReplaceWords(images.Namespace(s.name).Text(message), s.prefix, engine.NameCharacters, plain)
}

// namePattern is the value of the daemon's name filter that selects the namespace's containers.
// The daemon compiles it again for each container of the host's, so it is plain text. A container's
// own name has no slash but the first.
func (s Space) namePattern() string { return "/" + regexp.QuoteMeta(s.prefix) }

// validName is the daemon's rule for containers and local volumes, which a prefix would get round.
func validName(name string) bool {
	return len(name) >= 2 && onlyNameCharacters(name) && !strings.ContainsAny(name[:1], "_.-")
}

// onlyNameCharacters is called for each row of a list, where [strings.Trim] would build its set each time.
func onlyNameCharacters(name string) bool {
	return !strings.ContainsFunc(name, func(c rune) bool { return c > unicode.MaxASCII || !inNames[c] })
}

var inNames = func() (set [unicode.MaxASCII + 1]bool) {
	for _, c := range engine.NameCharacters {
		set[c] = true
	}
	return set
}()
