package namespace

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
	"dockgate/internal/keylock"
	"dockgate/proxy/api"
)

// A namespace's "bridge" is an ordinary network that is made when a container first needs it. A read
// makes nothing: until then it gets a placeholder, which is the host's bridge without its addresses.

// DefaultNetwork implements [authz.Objects].
func (s Space) DefaultNetwork() string { return s.prefix + bridge }

func (s Space) isBridge(ref *engine.Ref) bool {
	return ref.Kind == engine.Network && ref.Address == s.DefaultNetwork()
}

func (s Space) hasBridge(ctx context.Context) (bool, error) {
	found, err := s.peek(ctx, engine.Network, s.DefaultNetwork())
	return found.Name != "", err
}

// makeBridge makes the namespace's bridge, unless it is there.
func (s Space) makeBridge(ctx context.Context) error {
	if made, err := s.hasBridge(ctx); made || err != nil {
		return err
	}
	return s.makeNetwork(ctx, network.CreateRequest{Name: s.DefaultNetwork(), CreateOptions: network.CreateOptions{Driver: "bridge"}})
}

// makeNetwork makes a network on the gateway's own account. One that is already there will do.
func (m *Manager) makeNetwork(ctx context.Context, request network.CreateRequest) error {
	lock, err := m.locks.Acquire(ctx, request.Name, keylock.Exclusive) // old engines let a race make two of a name
	if err != nil {
		return err
	}
	defer lock.Release()
	request.CheckDuplicate = new(true) //nolint:staticcheck // Engines before 25 need it.
	err = m.daemon.Call(context.WithoutCancel(ctx), http.MethodPost, "/networks/create", nil, request, nil)
	if err != nil && engine.AsError(err).Status == http.StatusConflict {
		return nil
	}
	return err
}

func (s Space) placeholderID() string {
	sum := sha256.Sum256([]byte(s.DefaultNetwork()))
	return hex.EncodeToString(sum[:])
}

// isPlaceholderID reports whether text is the ID that a read showed, in full or as the CLI shortens it.
func (s Space) isPlaceholderID(text string) bool {
	return len(text) >= 12 && engine.MayBeID(text) && strings.HasPrefix(s.placeholderID(), text)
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
