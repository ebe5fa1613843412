package policy

import (
	"path/filepath"
	"sync"

	"dockgate/internal/records"
)

// personalRecords remembers the template under which each personal namespace was last used. The
// template follows from its user's groups, which only their requests carry, and the namespace's
// limits must also hold between requests. A record gives nobody access.
type personalRecords struct {
	folder records.Folder[personalRecord]
	// known holds templates by namespace, so that a request reads no file.
	known sync.Map
}

type personalRecord struct{ Namespace, Template string }

// newPersonalRecords keeps them beside the policy folder, which may be read-only.
func newPersonalRecords(policyDir string) *personalRecords {
	p := &personalRecords{}
	p.folder.Dir = filepath.Join(policyDir, "..", "personal")
	if policyDir == "" { // only the built-in objects are being loaded
		return p
	}
	all, _ := p.folder.All() // the next use replaces a damaged one
	for _, record := range all {
		p.known.Store(record.Namespace, record.Template)
	}
	return p
}

// template is empty for a namespace that was never used as a personal one.
func (p *personalRecords) template(namespace string) string {
	known, _ := p.known.Load(namespace)
	template, _ := known.(string)
	return template
}

// RecordUse remembers the template of a personal namespace, for [Snapshot.LimitsOf]. It writes only
// on the first use and after a change of template, and does nothing for a namespace that a file defines.
func (n *namespaces) RecordUse(namespace *Namespace) error {
	if n.byName[namespace.Name] != nil || n.personal.template(namespace.Name) == namespace.Template {
		return nil
	}
	n.personal.known.Store(namespace.Name, namespace.Template)
	return n.personal.folder.Put(namespace.Name, personalRecord{namespace.Name, namespace.Template})
}
