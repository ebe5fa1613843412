package api

import (
	"context"
	"net/http"
	"slices"

	"dockgate/engine"
	"dockgate/proxy/hostpath"
	"dockgate/proxy/sent"
)

// CompleteCreate ends the plan of a container's create in the same way in every scope. It places the
// gateway's sockets and the caller's own files,
// keeps binds within their grants, and records what was sent. It comes last, as the volumes that it
// adds have stored names. record holds what the scope has to add, and plain maps the scope's stored names.
func (c *Call) CompleteCreate(ctx context.Context, plan *Plan, record sent.Record, plain func(string) string) error {
	body := plan.Request.Body.(*engine.ContainerCreate)
	if err := c.KeepOwnPorts(body.HostConfig.PortBindings); err != nil {
		return err
	}
	mountsBefore := sent.Digest(&body.HostConfig)
	if c.Sockets != nil {
		if err := c.Sockets.Place(ctx, plan); err != nil {
			return err
		}
	}
	if c.OwnFiles != nil {
		c.OwnFiles.Place(plan)
	}
	config := &body.HostConfig
	if masked := c.Grant.MaskedPaths(config.MaskedPaths); !slices.Equal(masked, config.MaskedPaths) {
		config.MaskedPaths = masked
		plan.Request.BodyChanged()
	}
	hostpath.Confine(c.Grant, plan.Request)
	plan.Before = append(plan.Before, func(ctx context.Context) error {
		return c.HostPaths.Prepare(ctx, hostpath.SubpathsOf(config.Mounts))
	})

	var sender string
	if sent.Digest(&body.HostConfig) != mountsBefore {
		sender = c.User.Name
	}
	record.Namespace = c.Namespace
	send := plan.Call
	plan.Call = func(ctx context.Context) (*http.Response, error) {
		if err := record.Keep(c.Body.(*engine.ContainerCreate), body, sender, plain); err != nil {
			return nil, err
		}
		if body.HostConfig.ContainerIDFile != "" {
			plan.Request.BodyChanged()
		}
		return send(ctx)
	}
	return nil
}

// ShowContainer puts back in a container's description what its create sent. mapped is the stored
// description with the scope's names mapped.
func (c *Call) ShowContainer(stored, mapped []byte) ([]byte, error) {
	record, err := sent.Find(stored, sent.Viewer{User: c.User.Name, Namespace: c.Namespace})
	if err != nil || record == nil {
		return mapped, err
	}
	return record.Restore(make([]byte, 0, len(mapped)), mapped)
}
