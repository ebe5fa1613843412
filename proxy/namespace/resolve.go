package namespace

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"dockgate/authz"
	"dockgate/engine"
)

// kinds holds, for what a namespace can have, the daemon's words for one that is missing, and
// the resource whose use lends the namespace one of the host's.
var kinds = map[engine.Kind]struct{ missing, lender string }{
	engine.Container: {missing: "No such container: %s"},
	engine.Exec:      {missing: "No such exec instance: %s"},
	engine.Volume:    {missing: "get %s: no such volume", lender: "hostvolumes"},
	engine.Network:   {missing: "network %s not found", lender: "hostnetworks"},
	engine.Image:     {missing: "No such image: %s", lender: "hostimages"},
}

func missing(kind engine.Kind, name string) error {
	return engine.Errorf(http.StatusNotFound, kinds[kind].missing, name)
}

// resolve gives ref an address that can only reach the namespace's own object, or one that it
// has borrowed. Where there is none, that is the stored name, so the daemon itself says so.
func (s *Scope) resolve(ctx context.Context, ref *engine.Ref) error {
	switch ref.Kind {
	case engine.Image:
		return s.resolveImage(ctx, ref)
	case engine.Exec:
		return s.resolveExec(ctx, ref)
	case engine.Container:
		return s.resolveContainer(ctx, ref)
	case engine.Volume:
		return s.resolveVolume(ctx, ref)
	case engine.Network:
		return s.resolveNetwork(ctx, ref)
	}
	return s.hostWideOnly(nil)
}

func (s *Scope) claim(ref *engine.Ref, name string) {
	ref.Names, ref.Address = []string{name}, s.prefix+name
}

func (s *Scope) resolveContainer(ctx context.Context, ref *engine.Ref) error {
	name := strings.TrimPrefix(ref.Typed, "/")
	locate := func(ctx context.Context) error {
		s.claim(ref, name)
		return s.findByID(ctx, ref, name)
	}
	switch {
	case ref.Intent == engine.New && !validName(name):
		ref.Missing = engine.Errorf(http.StatusBadRequest, "Invalid container name (%s), only [a-zA-Z0-9][a-zA-Z0-9_.-] are allowed", ref.Typed)
	case strings.Contains(name, "/"): // the name of a link, which leads to another container
		ref.Missing = missing(ref.Kind, ref.Typed)
	case ref.Intent == engine.New || !engine.MayBeID(name):
	case isFullID(name) && s.Route.Right == "get containers":
		ref.Locate = locate // the reply itself shows whose it is
		return nil
	default:
		return locate(ctx)
	}
	s.claim(ref, name)
	return nil
}

func (s *Scope) resolveExec(ctx context.Context, ref *engine.Ref) error {
	probe := *ref
	object, err := s.lookups.Resolve(ctx, &probe)
	if err != nil {
		return err
	}
	if name, own := s.plain(probe.Name()); object != nil && own {
		*ref = probe
		ref.Names = []string{name}
		return nil
	}
	ref.Names, ref.Missing = []string{ref.Typed}, missing(ref.Kind, ref.Typed)
	return nil
}

func (s *Scope) resolveVolume(ctx context.Context, ref *engine.Ref) error {
	name := ref.Typed
	if ref.Intent == engine.Filter && strings.HasPrefix(name, "/") {
		return nil // a mount point
	}
	s.claim(ref, name)
	if (ref.Intent == engine.New || ref.Intent == engine.Implicit) && !validName(name) {
		ref.Missing = engine.Errorf(http.StatusBadRequest, `create %s: %q includes invalid characters for a local volume name, only "[a-zA-Z0-9][a-zA-Z0-9_.-]" are allowed, and at least two. If you intended to pass a host directory, use absolute path`, name, name)
		return nil
	}
	if isFullID(name) {
		found, err := s.peek(ctx, ref.Kind, name)
		if err != nil {
			return err
		}
		if ownerOfVolume(found.Name, found.Labels) == s.name {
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
		ref.Missing = engine.Errorf(http.StatusForbidden, "operation is not permitted on predefined %s network", name)
		return nil
	case name == "host" || name == "none":
		return nil
	case engine.PredefinedNetwork(name):
		s.claim(ref, bridge)
		onFirstUse := *ref.RequestField
		onFirstUse.Intent = engine.Implicit
		ref.RequestField = &onFirstUse
		return nil
	}
	s.claim(ref, name)
	if ref.Intent != engine.New && engine.MayBeID(name) {
		if err := s.findByID(ctx, ref, name); err != nil || ref.Address != s.prefix+name {
			return err
		}
	}
	if err := s.borrow(ctx, ref); err != nil || !ref.Borrowed || ref.Intent != engine.New {
		return err
	}
	// A network of the same name would silently take the shared one's place.
	ref.Missing = engine.Errorf(http.StatusConflict, "network with name %s already exists", name)
	return nil
}

// stub is the little that ownership needs of an inspect reply or a row of a list.
type stub struct {
	ID     string
	Name   string
	Names  []string
	Labels map[string]string
}

// inspect decodes the daemon's description of an object into out.
func (m *Manager) inspect(ctx context.Context, kind engine.Kind, name string, out any) error {
	description, err := m.lookups.Inspect(ctx, kind, name)
	if err != nil {
		return err
	}
	return json.Unmarshal(description, out)
}

// peek returns the zero stub for an object that does not exist.
func (m *Manager) peek(ctx context.Context, kind engine.Kind, name string) (found stub, err error) {
	err = m.inspect(ctx, kind, name, &found)
	return found, unlessAbsent(err, name)
}

// unlessAbsent drops the failure of a look-up that only says that name is no one object. An
// ambiguous prefix, a 400 or a 500 by the engine's age, concerns all namespaces, so it is not ours to report.
func unlessAbsent(err error, name string) error {
	if refusal := engine.AsError(err); refusal.Status == http.StatusNotFound || refusal.Cause == nil && engine.MayBeID(name) {
		return nil
	}
	return err
}

// findByID handles text that may be a name, an ID or a prefix. The order is the daemon's, but
// among what the namespace can see: full ID, name, unique prefix.
func (s *Scope) findByID(ctx context.Context, ref *engine.Ref, text string) error {
	tries := []string{s.prefix + text, text}
	if isFullID(text) {
		slices.Reverse(tries)
	}
	for _, try := range tries {
		probe := engine.Ref{RequestField: ref.RequestField, Typed: ref.Typed, Address: try}
		object, err := s.lookups.Resolve(ctx, &probe)
		if err != nil && unlessAbsent(err, try) != nil {
			return err
		}
		if object != nil && (try != text || strings.HasPrefix(object.ID, text)) && s.adopt(ctx, &probe, stub{ID: object.ID, Name: probe.Name()}) {
			*ref = probe // with the description, which spares later stages the same look-up
			return nil
		}
	}
	if isFullID(text) {
		return nil
	}
	// The prefix may be ambiguous on the daemon and not here, or be the name of a host object.
	rows, err := s.stubs(ctx, ref.Kind)
	matches := 0
	for _, row := range rows {
		if strings.HasPrefix(row.ID, text) && s.adopt(ctx, ref, row) {
			matches++
		}
	}
	if matches > 1 {
		s.claim(ref, text)
		ref.Missing = engine.Errorf(http.StatusBadRequest, "multiple IDs found with provided prefix: %s", text)
	}
	return err
}

func (s *Scope) stubs(ctx context.Context, kind engine.Kind) (rows []stub, err error) {
	if kind == engine.Network {
		return rows, s.lookups.Get(ctx, "/networks", nil, &rows)
	}
	containers, err := s.containers(ctx, false)
	for _, c := range containers {
		rows = append(rows, stub{ID: c.ID, Name: storedName(c.Names)})
	}
	return rows, err
}

// adopt points ref at found, if the namespace may see that.
func (s *Scope) adopt(ctx context.Context, ref *engine.Ref, found stub) bool {
	name, own := s.plain(found.Name)
	if !own && !s.seesHosts(ctx, ref.Kind, found) {
		return false
	}
	ref.Names, ref.Address = []string{name}, found.ID
	if ref.Borrowed = !own && !engine.PredefinedNetwork(name); ref.Borrowed {
		s.Answers = append(s.Answers, s.mayBorrow(ctx, ref.Kind, name))
	}
	// A network's name cannot change, and says more than its ID. Only the host's is spelled by ID,
	// as its name would select the host's network namespace.
	if ref.Kind == engine.Network && name != "host" && !strings.HasSuffix(ref.Where, "NetworkID") {
		ref.Address = found.Name
	}
	return true
}

func (s *Scope) mayBorrow(ctx context.Context, kind engine.Kind, name string) authz.Answer {
	return s.Ask(ctx, authz.Attributes{Verb: authz.Use, Resource: kinds[kind].lender, Name: name})
}

// seesHosts reports whether found is an object of the host's that the namespace may use.
func (s *Scope) seesHosts(ctx context.Context, kind engine.Kind, found stub) bool {
	switch {
	case kind == engine.Container || found.Name == "":
		return false
	case kind == engine.Network && engine.PredefinedNetwork(found.Name):
		return found.Name != bridge
	case kind == engine.Volume && ownerOfVolume(found.Name, found.Labels) != "":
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
		ref.Address, ref.Borrowed = ref.Typed, true
		s.Answers = append(s.Answers, answer)
	}
	return err
}
