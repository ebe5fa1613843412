package api

import (
	"context"
	"net/http"
	"path"
	"slices"

	"dockgate/engine"
	"dockgate/proxy/connectwire"
)

// Connect is what a request that comes through "dockgate connect" says of its machine.
type Connect struct {
	Machine string
	Offers  connectwire.Offers
}

// Mirror is the volume that holds one user's files from one machine.
type Mirror struct {
	Volume string
	// Use makes it if it is missing, and puts off its removal.
	Use func(ctx context.Context) error
}

// AddTo makes the mirror a part of what plan needs.
func (m *Mirror) AddTo(plan *Plan) {
	plan.Adds = append(plan.Adds, Addition{Kind: engine.Volume, Address: m.Volume})
	plan.Before = append(plan.Before, m.Use)
}

// connectRoutes are those on which the headers of connect count.
var connectRoutes = engine.Table(map[string]bool{"POST /containers/create": true, "POST " + connectwire.MirrorPath: true})

// ReadConnect fills in Connect.
func (c *Call) ReadConnect() error {
	if !connectRoutes[c.Route] {
		return nil
	}
	machine := c.Header.Get(connectwire.MachineHeader)
	if machine == "" {
		return nil
	}
	if c.Identity.Container != "" && c.Sandbox == "" { // or a job could name the mirror of its owner's laptop
		return engine.Errorf(http.StatusForbidden, "forbidden: `dockgate connect` does not work through a container's socket. "+
			"Use the socket itself, which can bind the paths that lie in the container's volumes, or `dockgate sandbox`")
	}
	if err := connectwire.CheckMachine(machine); err != nil {
		return engine.Errorf(http.StatusBadRequest, "the header %s: %v", connectwire.MachineHeader, err)
	}
	offers, err := connectwire.ParseOffers(c.Header.Get(connectwire.BindsHeader))
	if err != nil {
		return engine.Errorf(http.StatusBadRequest, "the header %s: %v", connectwire.BindsHeader, err)
	}
	c.Connect = &Connect{Machine: machine, Offers: offers}
	return nil
}

// dockerSockets are the cleaned paths of the Docker socket on clients' systems.
var dockerSockets = []string{"/var/run/docker.sock", "/run/docker.sock", `\\.\pipe\docker_engine`, "/pipe/docker_engine"}

// NamesSocket reports whether a bind's source is a Docker socket on the user's machine. It is false for a nil Connect.
func (c *Connect) NamesSocket(source string) bool {
	return c != nil && (c.Offers[source] == connectwire.Socket || slices.Contains(dockerSockets, path.Clean(source)))
}
