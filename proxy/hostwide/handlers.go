package hostwide

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/docker/docker/api/types/swarm"
	"github.com/docker/go-connections/nat"

	"dockgate/engine"
	"dockgate/proxy/api"
	"dockgate/proxy/hostpath"
	"dockgate/proxy/images"
	"dockgate/proxy/mirror"
	"dockgate/proxy/portforward"
	"dockgate/proxy/sent"
	"dockgate/proxy/sites"
)

type handler func(*Scope, context.Context) (*api.Plan, error)

// handlers has the routes that need more than forwarding.
var handlers = engine.Table(map[string]handler{
	"GET /containers/{*}/json":         (*Scope).inspectContainer,
	"POST /containers/create":          (*Scope).createContainer,
	"POST /containers/{*}/start":       (*Scope).startContainer,
	"POST /containers/{*}/restart":     (*Scope).startContainer,
	"POST /containers/{*}/portforward": (*Scope).forwardPort,
	"POST /mirror":                     (*Scope).streamToMirror,
	"POST /services/create":            (*Scope).writeService,
	"POST /services/{}/update":         (*Scope).writeService,
	"GET /sites":                       (*Scope).listSites,
	"GET /events":                      (*Scope).watchEvents,
	"POST /build":                      (*Scope).build,
	"POST /build/cancel":               (*Scope).build,
	"POST /grpc":                       (*Scope).build,
	"POST /session":                    (*Scope).build,
	"POST /images/create?fromImage":    onImages((*images.Store).HostPull),
	"POST /images/{*}/push":            onImages((*images.Store).HostPush),
	"POST /images/create":              onImages((*images.Store).HostUpload),
	"POST /images/load":                onImages((*images.Store).HostUpload),
	"POST /commit":                     onImages((*images.Store).HostCommit),
})

func (s *Scope) createContainer(ctx context.Context) (*api.Plan, error) {
	plan, err := s.call.NewPlan()
	if err != nil {
		return nil, err
	}
	return plan, s.call.CompleteCreate(ctx, plan, sent.Record{}, s.Text)
}

func (s *Scope) inspectContainer(context.Context) (*api.Plan, error) {
	plan, err := s.call.NewPlan()
	if err != nil {
		return nil, err
	}
	plan.Show = append(plan.Show, s.showContainer)
	return plan, nil
}

func (s *Scope) showContainer(_ context.Context, reply *http.Response) error {
	if reply.StatusCode != http.StatusOK {
		return nil
	}
	stored, err := engine.Hold(reply)
	if err != nil {
		return err
	}
	shown, err := s.call.ShowContainer(stored, stored)
	if err != nil || bytes.Equal(shown, stored) {
		return err
	}
	return engine.Rewrite(reply, func(out, _ []byte) ([]byte, error) { return append(out, shown...), nil })
}

func (s *Scope) startContainer(context.Context) (*api.Plan, error) {
	plan, err := s.call.NewPlan()
	if err != nil {
		return nil, err
	}
	s.call.CompleteStart(plan)
	return plan, nil
}

func (s *Scope) forwardPort(ctx context.Context) (*api.Plan, error) {
	return portforward.Prepare(ctx, s.call, s.host.Helpers, s.host.Events)
}

func (s *Scope) streamToMirror(ctx context.Context) (*api.Plan, error) {
	return mirror.Prepare(ctx, s.call, s, s.host.Helpers)
}

func (s *Scope) writeService(context.Context) (*api.Plan, error) {
	published := nat.PortMap{}
	for _, port := range cmp.Or(s.call.Body.(*swarm.ServiceSpec).EndpointSpec, &swarm.EndpointSpec{}).Ports {
		key := nat.Port(fmt.Sprint(port.TargetPort, "/", cmp.Or(port.Protocol, swarm.PortConfigProtocolTCP)))
		published[key] = append(published[key], nat.PortBinding{HostPort: fmt.Sprint(port.PublishedPort)})
	}
	if err := s.call.KeepOwnPorts(published); err != nil {
		return nil, err
	}
	plan, err := s.call.NewPlan()
	if err != nil {
		return nil, err
	}
	hostpath.Confine(s.call.Grant, plan.Request)
	return plan, nil
}

// onImages makes a row of [handlers] from a handler of the package images.
func onImages(prepare func(*images.Store, *api.Call) (*api.Plan, error)) func(*Scope, context.Context) (*api.Plan, error) {
	return func(s *Scope, _ context.Context) (*api.Plan, error) { return prepare(s.host.Images, s.call) }
}

// listSites answers a reverse proxy that all namespaces share.
func (s *Scope) listSites(context.Context) (*api.Plan, error) {
	domain := s.call.Query.Get("domain")
	if err := sites.CheckDomain(domain); err != nil {
		return nil, err
	}
	plan, err := s.call.NewPlan()
	if err != nil {
		return nil, err
	}
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		list, err := s.host.Sites(ctx)
		if err != nil {
			return nil, err
		}
		return engine.NewReply(http.StatusOK, sites.Configure(domain, list))
	}
	return plan, nil
}

// watchEvents reads from the stream that all callers share.
func (s *Scope) watchEvents(context.Context) (*api.Plan, error) {
	plan, err := s.call.NewPlan()
	if err != nil {
		return nil, err
	}
	send := plan.Call
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		return s.host.Events.Open(ctx, plan.Request, nil, send)
	}
	return plan, nil
}

func (s *Scope) build(ctx context.Context) (*api.Plan, error) {
	return s.host.Builds.PrepareForHost(ctx, s.call, s.host.Images)
}
