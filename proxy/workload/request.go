package workload

import (
	"context"
	"path"
	"slices"

	"github.com/docker/docker/api/types/mount"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/authz/policy"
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
	policy    *policy.Snapshot
	wishes    wishes
	// taken holds the request's bind sources that never reach the daemon, each with the socket
	// that it names, or nil if it asks for a new one.
	taken map[string]*state
}

// Find finds the sockets that a request asks for, and changes nothing. Whoever may mount a
// replaced path itself gets what they asked for, unless they come through connect, or labels or
// their own bounds allow only less.
func (w *Workloads) Find(ctx context.Context, call *api.Call, snapshot *policy.Snapshot) (_ api.Sockets, err error) {
	p := &request{workloads: w, call: call, policy: snapshot}
	body, creates := call.Body.(*engine.ContainerCreate)
	if !creates {
		return p, nil
	}
	if len(body.HostConfig.VolumesFrom) > 0 || slices.ContainsFunc(engine.MountsOf(&body.HostConfig), p.mayBeSocket) {
		p.wishes, err = readWishes(ctx, call, snapshot)
		if err != nil {
			return nil, err
		}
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
		case !slices.Contains(w.Replaces, source):
		case p.wishes.any() || call.Identity.Bounds.Any():
			p.taken[source] = nil
		default:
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

func (p *request) mayBeSocket(b engine.Bind) bool {
	source, w := path.Clean(b.Source), p.workloads
	return w.find(source) != nil || source == insideSocket || p.call.Connect.NamesSocket(b.Source) || slices.Contains(w.Replaces, source)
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
