package engine

import (
	"encoding/json"
	"strings"

	"github.com/distribution/reference"
)

// Ref is one name in a request. Parsing sets the field and Typed. Only the request's scope writes
// the rest, when it resolves the name or looks the object up.
type Ref struct {
	*RequestField
	// Typed is the name, ID or prefix as the client wrote it.
	Typed string

	// Names is what rules call the object. It is nil until that is known. Only an image that
	// was addressed by ID has several.
	Names []string
	// Address is what the daemon is sent in place of Typed.
	Address string
	// Borrowed marks a host object that a namespace uses by its plain name.
	Borrowed bool
	// Missing is the 404 for an object that is known not to exist. The client gets it only once
	// the request is authorized and admitted.
	Missing error
	// Object is set once the object has been looked up.
	Object *Object
}

// Object is something that the daemon holds.
type Object struct {
	ID string
	// Names is what the daemon calls it.
	Names []string
	// Address is a way to name it that cannot come to mean another object, where there is one.
	Address string
	// JSON is the daemon's inspect reply, with stored names. For an exec it is the container's.
	JSON json.RawMessage
	// Exec is the inspect reply of the exec itself.
	Exec json.RawMessage
}

// newRef fills in the name wherever the text alone settles it.
func newRef(field *RequestField, typed string) *Ref {
	ref := &Ref{RequestField: field, Typed: typed, Address: typed}
	switch {
	case field.Kind == Image && (field.Intent != Existing || !MayBeID(strings.TrimPrefix(typed, "sha256:"))):
		ref.Names = []string{ImageName(typed, field.AllTags)}
	case field.Kind == Network && PredefinedNetwork(typed), field.Kind == Volume, field.Intent == New:
		ref.Names = []string{typed}
	}
	return ref
}

// Name is the object's name if that is known, and else the text that the client typed.
func (r *Ref) Name() string {
	if len(r.Names) == 0 {
		return r.Typed
	}
	return r.Names[0]
}

// MayBeID reports whether the daemon could take text for the ID of a container, image or local
// network, or for the start of one.
func MayBeID(text string) bool {
	return text != "" && len(text) <= 64 && strings.Trim(text, "0123456789abcdef") == ""
}

// IsFullID reports whether text is a whole ID, which is also how the daemon names an anonymous volume.
func IsFullID(text string) bool { return len(text) == 64 && MayBeID(text) }

// PredefinedNetwork reports whether name is one that the daemon reserves.
func PredefinedNetwork(name string) bool {
	return name == "default" || name == "bridge" || name == "host" || name == "none"
}

// ImageName is the short form by which rules know an image, such as "busybox:latest". With
// allTags a name without a tag stays so. Text that is no image name is returned as it is.
func ImageName(text string, allTags bool) string {
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		return text
	}
	if !allTags {
		named = reference.TagNameOnly(named)
	}
	return reference.FamiliarString(named)
}

// withTag gives name the tag or digest that came in a parameter of its own.
func withTag(name, tag string) string {
	if name == "" || tag == "" {
		return name
	}
	name, digest, hasDigest := strings.Cut(name, "@")
	if colon := strings.LastIndexByte(name, ':'); colon > strings.LastIndexByte(name, '/') {
		name = name[:colon]
	}
	switch {
	case strings.Contains(tag, ":"):
		return name + "@" + tag
	case hasDigest:
		return name + ":" + tag + "@" + digest
	}
	return name + ":" + tag
}
