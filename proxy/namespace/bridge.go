package namespace

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/proxy/api"
)

// A namespace's "bridge" is an ordinary network that is made when a container needs it, and goes when none
// has for a while. A read makes nothing: meanwhile it gets a placeholder, which is the host's bridge without its addresses.

// DefaultNetwork implements [authz.Objects].
func (s Space) DefaultNetwork() string { return s.prefix + bridge }

func (s Space) isBridge(ref *engine.Ref) bool {
	return ref.Kind == engine.Network && ref.Address == s.DefaultNetwork()
}

func (s Space) hasBridge(ctx context.Context) (bool, error) {
	found, err := s.peek(ctx, engine.Network, s.DefaultNetwork())
	return found.Name != "", err
}

// needBridge has the plan make the bridge first, and keeps it for as long as ctx, the request's, lasts.
func (s *Scope) needBridge(ctx context.Context, plan *api.Plan) {
	plan.Before = append(plan.Before, func(running context.Context) error {
		lock, err := s.locks.Acquire(ctx, s.bridgeKey(), "users")
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, lock.Release)
		s.bridgesUsed.Store(s.DefaultNetwork(), time.Now())
		return s.makeBridge(running)
	})
}

func (s Space) bridgeKey() string { return "use of " + s.DefaultNetwork() }

// followedOptions are the settings of the daemon's default bridge that a namespace's takes over.
// icc is not among them: it keeps users apart there, and here it would only break --link.
var followedOptions = []string{
	"com.docker.network.driver.mtu",
	"com.docker.network.bridge.host_binding_ipv4",
	"com.docker.network.bridge.enable_ip_masquerade",
}

// makeBridge makes the namespace's bridge, unless it is there.
func (s *Scope) makeBridge(ctx context.Context) error {
	if made, err := s.hasBridge(ctx); made || err != nil {
		return err
	}
	var hosts network.Inspect
	if err := s.inspect(ctx, engine.Network, bridge, &hosts); unlessAbsent(err, bridge) != nil {
		return err
	}
	request := network.CreateRequest{Name: s.DefaultNetwork(), CreateOptions: network.CreateOptions{Driver: "bridge", Options: hosts.Options}}
	maps.DeleteFunc(request.Options, func(key, _ string) bool { return !slices.Contains(followedOptions, key) })
	if hosts.EnableIPv6 {
		withIPv6 := request
		withIPv6.EnableIPv6 = new(true)
		if s.makeNetwork(ctx, withIPv6) == nil { // engines before 27 have no pool for it by default
			return nil
		}
	}
	return s.makeNetwork(ctx, request)
}

// bridgeIdle is how long a bridge with no container is kept, unless subnets run out.
const bridgeIdle = 5 * time.Minute

// releaseBridges removes the selected bridges that no container is on, not even a stopped one, and that
// have not been needed for idle. That gives their subnets back.
func (m *Manager) releaseBridges(ctx context.Context, from selection, idle time.Duration) error {
	from.forPrune = true
	unused, err := m.networkItems(ctx, from)
	unused = slices.DeleteFunc(unused, func(item Item) bool {
		used, known := m.bridgesUsed.Load(item.stored)
		return !item.builtIn || time.Since(item.Created) < idle || known && time.Since(used.(time.Time)) < idle
	})
	for _, item := range unused {
		err = errors.Join(err, m.Space(item.owner).releaseBridge(ctx, item))
	}
	return err
}

func (s Space) releaseBridge(ctx context.Context, item Item) error {
	lock, free := s.locks.TryAcquire(s.bridgeKey(), keylock.Exclusive)
	if !free {
		return nil
	}
	defer lock.Release()
	containers, err := s.containerItems(ctx, selection{owner: s.name})
	if err != nil || slices.ContainsFunc(containers, func(c Item) bool { return slices.Contains(c.uses, item.stored) }) {
		return err
	}
	s.bridgesUsed.Delete(item.stored)
	if err := s.removeItem(ctx, item); err != nil && !engine.AsError(err).Relayed { // the daemon keeps one that has come into use
		return err
	}
	return nil
}

func (s Space) placeholderID() string {
	sum := sha256.Sum256([]byte(s.DefaultNetwork()))
	return hex.EncodeToString(sum[:])
}

// isPlaceholderID reports whether text is the ID that a read showed, in full or as the CLI shortens it.
func (s Space) isPlaceholderID(text string) bool {
	return len(text) >= shortID && engine.MayBeID(text) && strings.HasPrefix(s.placeholderID(), text)
}

// placeholder turns the description of the host's bridge into that of the namespace's, as the daemon would store it.
func (s Space) placeholder(description []byte) ([]byte, error) {
	replacements := map[string][]byte{
		"Name": encode(s.DefaultNetwork()), "Id": encode(s.placeholderID()),
		"IPAM.Config": []byte("[]"), "Containers": []byte("{}"), "Options": []byte("{}"), "Status": []byte("{}"),
	}
	var fields []engine.ReplyField
	for path := range replacements {
		fields = append(fields, engine.ReplyField{Path: path})
	}
	return engine.NewReplySchema(fields...).Edit(nil, description, func(field *engine.ReplyField, _ []byte) ([]byte, error) {
		return replacements[field.Path], nil
	})
}

var eachRowSchema = engine.NewReplySchema(engine.ReplyField{Path: "[]"})

func (s Space) listPlaceholder(_ context.Context, reply *http.Response) error {
	if reply.StatusCode != http.StatusOK {
		return nil
	}
	return eachRowSchema.EditReply(reply, func(_ *engine.ReplyField, row []byte) ([]byte, error) {
		if found, err := readStub(row); err != nil || found.Name != bridge {
			return row, err
		}
		return s.placeholder(row)
	})
}

func (s *Scope) inspectNetwork(ctx context.Context) (*api.Plan, error) {
	target := s.Target()
	if !s.isBridge(target) {
		return s.forward(ctx)
	}
	made, err := s.hasBridge(ctx)
	if err != nil {
		return nil, err
	}
	if made {
		return s.forward(ctx)
	}
	return s.answer(ctx, func(ctx context.Context) (any, error) {
		var hosts json.RawMessage
		if err := s.lookups.Get(ctx, engine.Versioned(s.Version, "/networks/"+bridge), nil, &hosts); err != nil {
			return nil, err
		}
		own, err := s.placeholder(hosts)
		return json.RawMessage(own), err
	})
}
