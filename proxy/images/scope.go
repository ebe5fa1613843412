package images

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"github.com/docker/docker/api/types/container"
	docker "github.com/docker/docker/api/types/events"
	lru "github.com/hashicorp/golang-lru/v2"

	"dockgate/authz"
	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/events"
)

// Containers lists a namespace's containers, in the daemon's view.
type Containers interface {
	Containers(ctx context.Context) ([]container.Summary, error)
}

// Scope is the part of one request in a namespace that concerns images. It resolves the names of
// images, has the handlers of their routes, and puts their descriptions in the user's view.
type Scope struct {
	*api.Call
	// own holds the namespace's own images only.
	own        View
	containers Containers

	// began is a moment before the request first read the daemon's names.
	began time.Time
	// resolver reads the daemon's list at most once. matches is what the request's names led to.
	resolver View
	matches  []Match

	filters listFilters
	// seen and users are collected for a reply that describes images. Both are by image ID.
	seen  map[string]*Image
	users map[string][]User
}

// Enter starts the part of a request in the namespace.
func (s *Store) Enter(namespace Namespace, call *api.Call, containers Containers) *Scope {
	return &Scope{Call: call, own: s.Own(namespace), containers: containers}
}

// Own is the view of a namespace's own images, without any of the host's.
func (s *Store) Own(namespace Namespace) View { return View{Store: s, Namespace: namespace} }

// View is the caller's images: the namespace's own, and the host's that the caller may borrow.
func (s *Scope) View(ctx context.Context) View {
	if s.began.IsZero() {
		s.own.awaitPrune(ctx)
		s.began = time.Now()
	}
	view := s.own
	view.ReadAfter = s.began
	view.MayBorrow = func(tag string) bool { return s.askToBorrow(ctx, tag).Allowed() }
	return view
}

// BorrowedBy is the resource whose use lets a namespace borrow an image of the host's.
const BorrowedBy = "hostimages"

func (s *Scope) askToBorrow(ctx context.Context, tag string) authz.Answer {
	return s.Ask(ctx, authz.Attributes{Verb: authz.Use, Resource: BorrowedBy, Name: tag})
}

// Mention maps a JSON string that may be one of the namespace's stored names.
func (n Namespace) Mention(value []byte) []byte {
	if !bytes.HasPrefix(value, []byte(`"`+Registry)) {
		return value
	}
	stored := string(value)
	if !n.reads(Owner(stored[1:])) {
		return value
	}
	plain, known := mentions.Get(stored)
	if !known {
		plain = []byte(n.Text(stored))
		mentions.Add(stored, plain)
	}
	return plain
}

// mentions remembers the results of [Namespace.Mention], as parsing a name costs more than the rest of a list's row.
var mentions, _ = lru.New[string, []byte](4096) // fails only for a size below 1

var eventName = engine.NewReplySchema(engine.ReplyField{Path: "Actor.Attributes.name", Kind: engine.Image})

// Event is the namespace's [events.View] for image events. Of the daemon's, only "tag" says whose
// image it is. The gateway publishes the others itself.
func (n Namespace) Event(event *events.Event) (*events.Event, error) {
	if event.Audience == string(n) {
		return event, nil
	}
	named, own := n.Plain(event.Actor.Attributes["name"])
	if event.Audience != "" || event.Action != docker.ActionTag || !own || isDigest(named.String()) {
		return nil, nil
	}
	line, err := eventName.Edit(nil, event.Line, func(_ *engine.ReplyField, value []byte) ([]byte, error) { return n.Mention(value), nil })
	if err != nil {
		return nil, err
	}
	return events.Decode(line)
}

// encode is for values that always can be. Like the daemon, it leaves <, > and & alone.
func encode(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}
