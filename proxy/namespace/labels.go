package namespace

import (
	"maps"
	"strings"

	"dockgate/engine"
)

// Compose finds a project's objects by a label alone. That label is stored as a name is, so that a
// project of the host's, or of another namespace's, never takes them for its own. An object from
// before that was so has the plain value, and reads the same.

// storeLabels turns a new object's labels into the daemon's view.
func (s Space) storeLabels(labels map[string]string) {
	if project, ok := labels[engine.ProjectLabel]; ok {
		labels[engine.ProjectLabel] = s.prefix + project
	}
}

// showLabels returns stored labels in the user's view.
func (s Space) showLabels(stored map[string]string) map[string]string {
	labels := maps.Clone(stored)
	if project, ok := labels[engine.ProjectLabel]; ok {
		labels[engine.ProjectLabel] = strings.TrimPrefix(project, s.prefix)
	}
	delete(labels, ownerLabel)
	return labels
}

// withLabel sets a label in a map that may be nil.
func withLabel(labels map[string]string, key, value string) map[string]string {
	if labels == nil {
		labels = map[string]string{}
	}
	labels[key] = value
	return labels
}
