package sent

import (
	"slices"

	"dockgate/engine"
)

// Shortcut restores the usual record during a scope's own pass over a description, which saves the two
// passes of [Find] and [Record.Restore]. It serves one description.
type Shortcut struct {
	// Namespace is the viewer's.
	Namespace string

	begun, taken bool
	record       *Record
}

// verbatimMembers are those of HostConfig that are just replaced, and in which no scope maps a name.
var verbatimMembers = []string{"ContainerIDFile", "LogConfig", "PortBindings", "PublishAllPorts", "CgroupParent", "MaskedPaths"}

// ShortcutFields are the fields for [Shortcut.Visit]. They have no Kind.
func ShortcutFields() (fields []engine.ReplyField) {
	for _, member := range verbatimMembers {
		fields = append(fields, engine.ReplyField{Path: hostConfigPath + member})
	}
	return fields
}

// Visit returns the JSON to put at a field.
func (s *Shortcut) Visit(field *engine.ReplyField, stored []byte) []byte {
	member := field.Path[len(hostConfigPath):]
	if !s.begun && member == "ContainerIDFile" { // the daemon puts it before the others
		switch r := parseJSON(stored); {
		case r == nil || r.Namespace != s.Namespace:
			s.taken = true
		case r.isVerbatim():
			s.taken = true
			s.record = r
		}
	}
	s.begun = true
	if s.record == nil {
		return stored
	}
	if sent, changed := s.record.HostConfig[member]; changed {
		return sent
	}
	return stored
}

// Taken reports, after the pass, that nothing is left to restore. Otherwise nothing has been restored.
func (s *Shortcut) Taken() bool { return s.taken }

// isVerbatim reports whether [Record.Restore] would change nothing but verbatimMembers.
func (r *Record) isVerbatim() bool {
	for member := range r.HostConfig {
		if !slices.Contains(verbatimMembers, member) {
			return false
		}
	}
	return r.Image == "" && r.Mounts == nil && r.Links == nil && r.AddedEnv == nil
}
