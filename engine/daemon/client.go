// Package daemon reaches the Docker daemon: the transport and its pool of connections, the managers
// of a Swarm, the client for the gateway's own calls, and the facts that it caches.
package daemon

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"dockgate/engine"
	"dockgate/internal/budget"
)

// Client makes dockgate's own calls to the daemon. They name no API version, so they work
// whatever the daemon's floor is, and get its newest.
type Client struct {
	Transport http.RoundTripper
	// Resolver serves [Client.Addresses]. Without one, no name has an address.
	Resolver Resolver

	defaults atomic.Pointer[Defaults]
}

// Request is one of dockgate's own calls. It has JSON or an Archive as its body, or neither.
type Request struct {
	Method, Path string
	Query        url.Values
	Header       http.Header
	JSON         []byte
	Archive      []byte
}

// Send makes a call and returns the reply, whatever its status. The caller closes the body.
func (c *Client) Send(ctx context.Context, r Request) (*http.Response, error) {
	header := http.Header{"User-Agent": {"dockgate"}}
	maps.Copy(header, r.Header)
	out := engine.NewHTTP(ctx, r.Method, &url.URL{Path: r.Path, RawQuery: r.Query.Encode()}, header, r.JSON)
	if r.Archive != nil {
		header.Set("Content-Type", "application/x-tar")
		out.Body = io.NopCloser(bytes.NewReader(r.Archive))
		out.ContentLength = int64(len(r.Archive))
	}
	return c.Transport.RoundTrip(out)
}

// Do sends in, if not nil, as JSON. A reply that reports a failure becomes an [*engine.Error] in
// the daemon's words; otherwise the caller closes the body.
func (c *Client) Do(ctx context.Context, method, path string, query url.Values, in any) (*http.Response, error) {
	request := Request{Method: method, Path: path, Query: query}
	if in != nil {
		data, err := json.Marshal(in)
		if err != nil {
			return nil, err
		}
		request.JSON = data
	}
	for try := 1; ; try++ {
		reply, err := c.Send(ctx, request)
		if err != nil || reply.StatusCode < http.StatusMultipleChoices || reply.StatusCode == http.StatusNotModified {
			return reply, err
		}
		err = engine.ReadError(reply)
		if try == tries || engine.AsError(err).Message != inconsistent {
			return nil, err
		}
	}
}

// inconsistent is the containerd store's answer, before it has done anything, if another call changes an image's names just then.
const inconsistent = "consistency error: data changed during operation, retry"

// tries bounds the asking again after an answer that another caller has spoilt.
const tries = 3

// Call is [Client.Do] with the reply decoded into out, unless that is nil.
func (c *Client) Call(ctx context.Context, method, path string, query url.Values, in, out any) error {
	reply, err := c.Do(ctx, method, path, query, in)
	if err != nil {
		return err
	}
	data, err := engine.Hold(reply)
	defer reply.Body.Close()
	if err == nil && out != nil && len(data) > engine.SmallReply {
		err = budget.Keep(ctx, int64(len(data)), "a reply of the daemon's")
	}
	if raw, ok := out.(*json.RawMessage); ok {
		*raw = slices.Clone(data)
	} else if err == nil && out != nil {
		err = json.Unmarshal(data, out)
	}
	return err
}

// Get is [Client.Call] for a read.
func (c *Client) Get(ctx context.Context, path string, query url.Values, out any) error {
	return c.Call(ctx, http.MethodGet, path, query, nil, out)
}

// Info decodes the daemon's /info into out. The daemon makes one answer for all who ask at once, and
// if the first of them leaves, tells the others "null" as a success.
func (c *Client) Info(ctx context.Context, out any) error {
	for range tries {
		var info json.RawMessage
		if err := c.Get(ctx, "/info", nil, &info); err != nil {
			return err
		}
		if string(bytes.TrimSpace(info)) != "null" {
			return json.Unmarshal(info, out)
		}
	}
	return engine.Errorf(http.StatusServiceUnavailable, "the daemon does not describe itself just now; try again")
}

// EachRow hands over each row of a list as it arrives. A row is valid only during the call.
func (c *Client) EachRow(ctx context.Context, path string, query url.Values, handle func(row []byte) error) error {
	reply, err := c.Do(ctx, http.MethodGet, path, query, nil)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }() // whichever body it has by then
	return engine.KeepRows(reply, func(_ string, row []byte) (bool, error) { return false, handle(row) })
}

// APIVersion asks for the newest API version that the daemon serves.
func (c *Client) APIVersion(ctx context.Context) (string, error) {
	reply, err := c.Do(ctx, http.MethodHead, "/_ping", nil, nil)
	if err != nil {
		return "", err
	}
	return reply.Header.Get("Api-Version"), reply.Body.Close()
}

// Inspect returns the daemon's description of one object. The error is a 404 if there is none.
func (c *Client) Inspect(ctx context.Context, kind engine.Kind, name string) (description json.RawMessage, err error) {
	if kind == engine.Container {
		name = strings.TrimPrefix(name, "/")
	}
	target := "/" + string(kind) + "/" + name
	if kind == engine.Container || kind == engine.Exec || kind == engine.Image || kind == engine.Plugin {
		target += "/json"
	}
	// A name from a body can hold anything, and must not steer the call to another route.
	if _, matched := engine.Match(http.MethodGet, target, nil); matched != name || name == "" || path.Clean(target) != target {
		return nil, engine.Errorf(http.StatusNotFound, "no such object: %s", name)
	}
	err = c.Get(ctx, target, nil, &description)
	return description, err
}

// identity holds the ID and name of any kind of object.
type identity struct {
	ID, Name, ContainerID string
	RepoTags              []string
	Spec                  struct{ Name string }
	Description           struct{ Hostname string }
}

// Find looks an object up by its name, ID or prefix. The error is a 404 if there is none.
func (c *Client) Find(ctx context.Context, kind engine.Kind, address string) (*engine.Object, error) {
	name := address
	if kind == engine.Network && name == "default" {
		name = "bridge"
	}
	description, found, err := c.identify(ctx, kind, name)
	if err != nil {
		return nil, err
	}
	object := &engine.Object{Address: address, JSON: description}
	if kind == engine.Exec {
		object.Exec = description
		object.JSON, found, err = c.identify(ctx, engine.Container, found.ContainerID)
		if err != nil {
			return nil, err
		}
	}
	names, byID := found.names(kind, name)
	object.ID = found.ID
	object.Names = names
	if byID {
		object.Address = found.ID
	}
	return object, nil
}

func (c *Client) identify(ctx context.Context, kind engine.Kind, name string) (json.RawMessage, identity, error) {
	var found identity
	description, err := c.Inspect(ctx, kind, name)
	if err != nil {
		return nil, found, err
	}
	if err := json.Unmarshal(description, &found); err != nil {
		return nil, found, fmt.Errorf("inspecting %s %q: %w", kind, name, err)
	}
	return description, found, nil
}

// names says what rules call the object, and whether to address it by ID. Names that cannot
// change stay, as the daemon stores them: an image's tag, and a network's or volume's name.
func (i identity) names(kind engine.Kind, address string) (names []string, pin bool) {
	switch kind {
	case engine.Container, engine.Exec:
		return []string{strings.TrimPrefix(i.Name, "/")}, kind == engine.Container
	case engine.Image:
		name := engine.ImageName(address, false)
		if slices.Contains(i.RepoTags, name) || !engine.MayBeID(strings.TrimPrefix(address, "sha256:")) {
			return []string{name}, false
		}
		if len(i.RepoTags) > 0 {
			return i.RepoTags, true
		}
	case engine.Volume, engine.Network, engine.Plugin:
		return []string{i.Name}, kind != engine.Volume && address != i.Name
	case engine.Node:
		return []string{i.Description.Hostname}, true
	case engine.Service, engine.Secret, engine.Config:
		return []string{i.Spec.Name}, true
	}
	return []string{i.ID}, true
}
