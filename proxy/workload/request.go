package workload

import (
	"context"
	"path"
	"slices"

	"github.com/docker/docker/api/types/mount"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
	"dockgate/proxy/api"
)

const (
	// insideFolder is where every container sees its socket's folder. A mount of the socket alone
	// would stay with the old file when the gateway restarts.
	insideFolder = "/.dockgate"
	insideSocket = insideFolder + "/" + socketName
)

// request is the sockets of one request. It implements [api.Sockets].
type request struct {
	workloads *Workloads
	call      *api.Call
	// taken holds the request's bind sources that never reach the daemon, each with the socket
	// that it names, or nil if it asks for a new one.
	taken map[string]*state
}

// Find finds the sockets that a request asks for, and changes nothing. Whoever may mount a
// replaced path itself gets what they asked for, unless they come through connect.
func (w *Workloads) Find(ctx context.Context, call *api.Call) (api.Sockets, error) {
	p := &request{workloads: w, call: call}
	body, creates := call.Body.(*engine.ContainerCreate)
	if !creates {
		return p, nil
	}
	p.taken = map[string]*state{}
	judged := map[string]bool{}
	for _, m := range engine.MountsOf(&body.HostConfig) {
		source := path.Clean(m.Source)
		if m.Type != mount.TypeBind || judged[source] {
			continue
		}
		judged[source] = true
		switch known := w.find(source); {
		case known != nil:
			p.taken[source] = known.state.Load()
		case source == insideSocket || call.Connect.NamesSocket(m.Source):
			p.taken[source] = nil
		case slices.Contains(w.Replaces, source):
			question := authz.Attributes{User: call.User, Verb: authz.Use, Resource: "hostpaths", Subresource: "readonly", Name: source}
			if answer := host.Ask(ctx, call.Checker, question); answer.Err != nil && !answer.Allowed() {
				return nil, answer.Refusal()
			} else if !answer.Allowed() {
				p.taken[source] = nil
			}
		}
	}
	return p, nil
}

// Owner implements [host.Sockets].
func (p *request) Owner(source string, held bool) (other string, ok bool) {
	socket, ok := p.taken[source]
	if held {
		known := p.workloads.find(source)
		if known == nil {
			return "", false
		}
		socket, ok = known.state.Load(), true
	}
	if socket != nil && !socket.isOf(p.call.Identity) {
		other = socket.User
	}
	return other, ok
}
