package namespace

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"

	"dockgate/authz"
	"dockgate/engine"
)

// Each resolve function gives a ref an address that can only reach the namespace's own object, or
// one that it has borrowed. Where there is none, that is the stored name, so the daemon itself says so.

// useOwn points ref at the namespace's own object of that name.
func (s *Scope) useOwn(ref *engine.Ref, name string) {
	ref.Names = []string{name}
	ref.Address = s.prefix + name
}

// shortID is the length of an ID as the CLI prints it. Shorter text, such as "db", is more likely a name.
const shortID = 12

func (s *Scope) resolveContainer(ctx context.Context, ref *engine.Ref) error {
	name := strings.TrimPrefix(ref.Typed, "/")
	switch {
	case ref.Intent == engine.New && !validName(name):
		s.reject(engine.Errorf(http.StatusBadRequest, "Invalid container name (%s), only [a-zA-Z0-9][a-zA-Z0-9_.-] are allowed", ref.Typed))
	case strings.Contains(name, "/"): // the name of a link, which leads to another container
		ref.Missing = missing(ref.Kind, ref.Typed)
	case ref.Intent == engine.New || !engine.MayBeID(name):
	case engine.IsFullID(ref.Typed) && s.Route.Inspects():
		s.unverified = ref // the reply itself shows whose it is
		return nil
	case len(name) < shortID && s.Route.Inspects():
		s.unverified = ref // a name comes before a prefix, so any reply but a 404 is the right one
		ref.Address = s.prefix + name
		return nil
	default:
		return s.findByID(ctx, ref, name)
	}
	s.useOwn(ref, name)
	return nil
}

func (s *Scope) resolveExec(ctx context.Context, ref *engine.Ref) error {
	object, err := s.lookups.Find(ctx, ref.Kind, ref.Typed)
	if err != nil && !engine.IsNotFound(err) {
		return err
	}
	if object == nil || ownerOf(object.Names[0]) != s.name {
		ref.Names = []string{ref.Typed}
		ref.Missing = missing(ref.Kind, ref.Typed)
		return nil
	}
	name, _ := s.plain(object.Names[0])
	ref.Names = []string{name}
	ref.Object = object
	return nil
}

func (s *Scope) resolveVolume(ctx context.Context, ref *engine.Ref) error {
	name := ref.Typed
	if ref.Intent == engine.Filter && strings.HasPrefix(name, "/") {
		return nil // a mount point
	}
	s.useOwn(ref, name)
	if (ref.Intent == engine.New || ref.Intent == engine.Implicit) && !validName(name) {
		s.reject(engine.Errorf(http.StatusBadRequest, `create %s: %q includes invalid characters for a local volume name, `+
			`only "[a-zA-Z0-9][a-zA-Z0-9_.-]" are allowed, and at least two. If you intended to pass a host directory, use absolute path`,
			name, name))
		return nil
	}
	if ref.Intent != engine.Filter && isMirror(ref.Address) {
		ref.Missing = missing(ref.Kind, name)
		return nil
	}
	if engine.IsFullID(name) {
		found, err := s.peek(ctx, ref.Kind, name)
		if err != nil {
			return err
		}
		if found.owner(engine.Volume) == s.name {
			s.owners.Add(name, s.name)
			ref.Address = name
			return nil
		}
	}
	return s.borrow(ctx, ref)
}

func (s *Scope) resolveNetwork(ctx context.Context, ref *engine.Ref) error {
	name := ref.Typed
	switch {
	case ref.Intent == engine.New && (engine.PredefinedNetwork(name) || strings.HasPrefix(name, "container:")):
		s.reject(engine.Errorf(http.StatusForbidden, "operation is not permitted on predefined %s network", name))
		return nil
	case name == "host" || name == "none":
		return nil
	case engine.PredefinedNetwork(name) || ref.Intent != engine.New && s.isPlaceholderID(name):
		s.useOwn(ref, bridge)
		return nil
	}
	s.useOwn(ref, name)
	if ref.Intent != engine.New && engine.MayBeID(name) {
		if err := s.findByID(ctx, ref, name); err != nil || ref.Address != s.prefix+name {
			return err
		}
	}
	if err := s.borrow(ctx, ref); err != nil || !ref.Borrowed || ref.Intent != engine.New {
		return err
	}
	// A network of the same name would silently take the shared one's place.
	s.reject(engine.Errorf(http.StatusConflict, "network with name %s already exists", name))
	return nil
}

// findByID handles text that may be a name, an ID or a prefix. The order is the daemon's, but
// among what the namespace can see: full ID, name, unique prefix.
func (s *Scope) findByID(ctx context.Context, ref *engine.Ref, text string) error {
	s.useOwn(ref, text)
	tries := []string{s.prefix + text, text}
	if engine.IsFullID(text) {
		slices.Reverse(tries)
	}
	unknown := true // to the whole daemon
	for _, try := range tries {
		object, err := s.lookups.Find(ctx, ref.Kind, try)
		unknown = unknown && engine.IsNotFound(err)
		if err != nil && unlessAbsent(err, try) != nil {
			return err
		}
		matches := object != nil && (try != text || strings.HasPrefix(object.ID, text))
		if matches && s.useFound(ctx, ref, stub{ID: object.ID, Name: object.Names[0]}) {
			ref.Object = object // which spares later stages the same look-up
			return nil
		}
	}
	if unknown || engine.IsFullID(text) {
		return nil
	}
	// The prefix may be ambiguous on the daemon and not here, or be the name of a host object.
	rows, err := s.stubs(ctx, ref.Kind)
	matches := 0
	for _, row := range rows {
		if strings.HasPrefix(row.ID, text) && s.useFound(ctx, ref, row) {
			matches++
		}
	}
	if matches > 1 {
		s.useOwn(ref, text)
		s.reject(engine.Errorf(http.StatusBadRequest, "multiple IDs found with provided prefix: %s", text))
	}
	return err
}

// stubs lists the containers or networks that an ID could stand for.
func (s *Scope) stubs(ctx context.Context, kind engine.Kind) (rows []stub, err error) {
	if kind == engine.Container {
		err = s.eachContainer(ctx, selection{owner: s.name}, func(item Item, _ container.Summary) {
			rows = append(rows, stub{ID: item.address, Name: item.stored})
		})
		return rows, err
	}
	err = s.lookups.EachRow(ctx, "/networks", nil, func(row []byte) error {
		found, err := readStub(row)
		rows = append(rows, stub{ID: found.ID, Name: found.Name})
		return err
	})
	return rows, err
}

// useFound points ref at found, if the namespace may see that.
func (s *Scope) useFound(ctx context.Context, ref *engine.Ref, found stub) bool {
	name, own := s.plain(found.Name)
	if !own && !s.seesHosts(ctx, ref.Kind, found) {
		return false
	}
	ref.Names = []string{name}
	ref.Address = found.ID
	ref.Borrowed = !own && !engine.PredefinedNetwork(name)
	if ref.Borrowed {
		s.Record(s.mayBorrow(ctx, ref.Kind, name))
	}
	// A network's name cannot change, and says more than its ID. Only the host's is spelled by ID,
	// as its name would select the host's network namespace.
	if ref.Kind == engine.Network && name != "host" && !ref.TakesID {
		ref.Address = found.Name
	}
	return true
}

func (s *Scope) mayBorrow(ctx context.Context, kind engine.Kind, name string) authz.Answer {
	return s.Ask(ctx, authz.Attributes{Verb: authz.Use, Resource: kindOf(kind).borrowedBy, Name: name})
}

// seesHosts reports whether found is an object of the host's that the namespace may use.
func (s *Scope) seesHosts(ctx context.Context, kind engine.Kind, found stub) bool {
	switch {
	case kind == engine.Container || found.Name == "":
		return false
	case kind == engine.Network && engine.PredefinedNetwork(found.Name):
		return found.Name != bridge
	case kind == engine.Volume && found.owner(engine.Volume) != "":
		return false
	}
	return ownerOf(found.Name) == "" && s.mayBorrow(ctx, kind, found.Name).Allowed()
}

// borrow points ref at the host's object of that name, if it is granted and the namespace has none of its own.
func (s *Scope) borrow(ctx context.Context, ref *engine.Ref) error {
	answer := s.mayBorrow(ctx, ref.Kind, ref.Typed)
	if !answer.Allowed() {
		if answer.Err != nil { // or an empty volume could be made in the shared one's place
			return answer.Refusal()
		}
		return nil
	}
	if own, err := s.peek(ctx, ref.Kind, ref.Address); err != nil || own.Name != "" {
		return err
	}
	hosts, err := s.peek(ctx, ref.Kind, ref.Typed)
	if hosts.Name == ref.Typed && s.seesHosts(ctx, ref.Kind, hosts) {
		ref.Address = ref.Typed
		ref.Borrowed = true
		s.Record(answer)
	}
	return err
}
