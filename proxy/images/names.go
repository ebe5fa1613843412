// Package images gives each namespace images of its own on one daemon. The daemon's tags are the
// only record. They are a storage format, which every release must go on reading:
//
//	app:1               dockgate.invalid/NAMESPACE/docker.io/library/app:1
//	host:5000/app:1     dockgate.invalid/NAMESPACE/host_5000/app:1
//	[::1]:5000/app:1    dockgate.invalid/NAMESPACE/hex__5b3a3a315d3a35303030/app:1
//	app@sha256:DIGEST   dockgate.invalid/NAMESPACE/sha256/docker.io/library/app:DIGEST
//	no name             dockgate.invalid/NAMESPACE/id:ID
//
// A registry's part holds a dot or an underscore, or is "localhost", so other words in its place
// are free to mark other forms. A namespace's name has no dot, and a sandbox's has a longer word after
// its dot than the names that the gateway's own markers go under.
package images

import (
	_ "crypto/sha256" // a digest parses only if its hash is linked in
	_ "crypto/sha512"
	"encoding/hex"
	"net/http"
	"regexp"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"

	"dockgate/authz"
	"dockgate/engine"
)

const (
	// Registry starts every stored name. It can never resolve, so none can be pulled or pushed.
	Registry = "dockgate.invalid"

	hiddenRepository = "id"
	hexMark          = "hex__"
	// maxName is the limit of engines before 27, which count the registry too.
	maxName = 255
)

// Namespace is the name of a namespace, which is a DNS label, or of a sandbox.
type Namespace string

// Prefix starts all of the namespace's stored names, and no other's.
func (n Namespace) Prefix() string { return Registry + "/" + string(n) + "/" }

// Parse reads a name as the daemon does. It adds no tag, and drops one that stands beside a
// digest. Errors are 400s; a stored name is one.
func Parse(text string) (reference.Named, error) {
	named, err := reference.ParseNormalizedNamed(text)
	if err != nil {
		return nil, engine.Errorf(http.StatusBadRequest, "%v", err)
	}
	if host, _, _ := strings.Cut(reference.Domain(named), ":"); strings.EqualFold(host, Registry) {
		return nil, engine.Errorf(http.StatusBadRequest, "invalid reference format: names under %s are reserved", Registry)
	}
	if digested, ok := named.(reference.Digested); ok {
		return reference.WithDigest(reference.TrimNamed(named), digested.Digest())
	}
	return named, nil
}

// Stored is the daemon's name for a plain one. A name without a tag stays so. Errors are 400s.
func (n Namespace) Stored(plain string) (string, error) {
	named, err := Parse(plain)
	if err != nil {
		return "", err
	}
	return n.store(named)
}

// literalRegistry matches the registries that are stored legibly.
var literalRegistry = regexp.MustCompile(`^[a-z0-9]+(?:(?:\.|-+)[a-z0-9]+)*(?::[0-9]+)?$`)

func (n Namespace) store(named reference.Named) (string, error) {
	registry, path, _ := strings.Cut(named.Name(), "/")
	if literalRegistry.MatchString(registry) {
		registry = strings.Replace(registry, ":", "_", 1)
	} else {
		registry = hexMark + hex.EncodeToString([]byte(registry))
	}
	repository := registry + "/" + path
	// Every repository leaves room for its digests, so that what can be tagged can be pulled.
	if over := len(n.Prefix()+"sha256/"+repository) - maxName; over > 0 {
		return "", engine.Errorf(http.StatusBadRequest,
			"invalid reference format: in the namespace %q this repository name is %d characters too long", n, over)
	}
	switch named := named.(type) {
	case reference.Digested:
		return n.Prefix() + named.Digest().Algorithm().String() + "/" + repository + ":" + named.Digest().Encoded(), nil
	case reference.Tagged:
		return n.Prefix() + repository + ":" + named.Tag(), nil
	}
	return n.Prefix() + repository, nil
}

// Plain undoes [Namespace.Stored]. It reports false for a hidden tag, and for any name that is not
// the namespace's.
func (n Namespace) Plain(stored string) (reference.Named, bool) {
	rest, own := strings.CutPrefix(stored, n.Prefix())
	if !own {
		return nil, false
	}
	registry, path, _ := strings.Cut(rest, "/")
	if algorithm := registry; digest.Algorithm(algorithm).Available() {
		registry, path, _ = strings.Cut(path, "/")
		path = strings.Replace(path, ":", "@"+algorithm+":", 1)
	}
	if encoded, ok := strings.CutPrefix(registry, hexMark); ok {
		decoded, _ := hex.DecodeString(encoded) // the round trip below catches a fault
		registry = string(decoded)
	} else {
		registry = strings.Replace(registry, "_", ":", 1)
	}
	named, err := Parse(registry + "/" + path)
	if err != nil {
		return nil, false
	}
	if again, _ := n.store(named); again != stored {
		return nil, false
	}
	return named, true
}

// Hidden is the tag that keeps the image with that full ID in the namespace when it has no name there.
func (n Namespace) Hidden(id string) string {
	return n.Prefix() + hiddenRepository + ":" + strings.TrimPrefix(id, "sha256:")
}

func (n Namespace) hides(stored string) (id string, ok bool) {
	id, ok = strings.CutPrefix(stored, n.Hidden(""))
	return "sha256:" + id, ok
}

// Owner is the namespace of a stored name, or "" for a name of the host's or the gateway's.
func Owner(stored string) Namespace {
	rest, ok := strings.CutPrefix(stored, Registry+"/")
	if name, _, found := strings.Cut(rest, "/"); ok && found && (!strings.Contains(name, ".") || authz.IsSandbox(name)) {
		return Namespace(name)
	}
	return ""
}

// Text maps the namespace's stored names in a message to short plain ones, such as "app:1", and
// its hidden tags to IDs.
func (n Namespace) Text(message string) string { return n.replace(message, reference.FamiliarString) }

// LongText is [Namespace.Text] with whole names, such as "docker.io/library/app:1", as BuildKit prints them.
func (n Namespace) LongText(message string) string {
	return n.replace(message, reference.Reference.String)
}

func (n Namespace) replace(message string, spell func(reference.Reference) string) string {
	if outer, lends := authz.Outer(string(n)); lends {
		message = Namespace(outer).replace(message, spell)
	}
	return engine.ReplaceWords(message, n.Prefix(), engine.NameCharacters+"/:", func(word string) string {
		name := strings.TrimRight(strings.TrimRight(word, ":/"), ".") // a full stop, which a tag could also end in
		if id, ok := n.hides(name); ok {
			return id + word[len(name):]
		} else if named, ok := n.Plain(name); ok {
			return spell(named) + word[len(name):]
		}
		return word
	})
}
