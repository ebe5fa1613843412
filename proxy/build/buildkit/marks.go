package buildkit

// BuildKit's cache has no owners, but a record's description repeats some text of the step that made
// it. A namespace's mark is put into that text, so that [FindData] can find its records.

import (
	"regexp"
	"slices"
	"strings"

	"github.com/moby/buildkit/solver/pb"
)

const (
	// stepName is the key of a step's description that progress and the cache show.
	stepName = "llb.customname"
	// uniqueLength is that of the random part of a temporary tag.
	uniqueLength = 8
)

var (
	// anyMark matches the end of a description with some namespace's mark.
	anyMark = regexp.MustCompile(`-[0-9a-f]{24}$`)
	// marks matches a mark, and in a temporary tag what follows it.
	marks = regexp.MustCompile(`-[0-9a-f]{24}(-[A-Z2-7]{8})?`)
)

// mark stands for the owner, and does not show who that is.
func (o owner) mark() string {
	return strings.TrimSuffix(strings.TrimPrefix(string(o), "dockgate"), "-")
}

// Text gives a message of BuildKit's plain names.
func (t *Tunnel) Text(message string) string {
	if mark := t.scope.mark(); mark != "" && strings.Contains(message, mark) {
		message = marks.ReplaceAllStringFunc(message, func(found string) string {
			if strings.HasPrefix(found, mark) {
				return ""
			}
			return found
		})
	}
	return t.Requester.Text(message)
}

// copies reports whether a step brings files in. One that only makes a folder is the same for
// many namespaces, and all their later steps would count as built on the first one's data.
func copies(op *pb.Op) bool {
	return slices.ContainsFunc(op.GetFile().GetActions(), func(action *pb.FileAction) bool {
		return action.GetCopy() != nil || action.GetMkfile() != nil
	})
}

// withMark returns a step's metadata with the mark after its name. The name is no part of a cache key.
func withMark(step *pb.OpMetadata, mark string) *pb.OpMetadata {
	if step.GetDescription()[stepName] == "" {
		return step
	}
	marked := step.CloneVT()
	marked.Description[stepName] += mark
	return marked
}
