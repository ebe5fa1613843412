package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"dockgate/engine"
)

// maxAnswer bounds what a gateway can make a command hold.
const maxAnswer = 64 << 20

// Do calls one of the gateway's own endpoints on a new connection, with in as JSON unless it is nil.
// A refusal is an [*engine.Error] in the gateway's words. Otherwise the caller closes the body.
func (e Endpoint) Do(ctx context.Context, method, path string, query url.Values, in any) (*http.Response, error) {
	dial, err := e.Dialer()
	if err != nil {
		return nil, err
	}
	return dial.Do(ctx, e.Host, method, path, query, in)
}

// Do is [Endpoint.Do] on any way to a gateway. Messages call that one host.
func (dial Dial) Do(ctx context.Context, host, method, path string, query url.Values, in any) (_ *http.Response, err error) {
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return nil, err
		}
	}
	// The dialer adds TLS, and every listener answers to this host.
	target := url.URL{Scheme: "http", Host: "localhost", Path: path, RawQuery: query.Encode()}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "dockgate")
	if in != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	transport := &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableKeepAlives:  true,
		DisableCompression: true,
	}
	reply, err := transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("asking %s: %w", host, err)
	}
	if reply.StatusCode < http.StatusMultipleChoices {
		return reply, nil
	}
	refusal := engine.ReadError(reply)
	switch {
	case refusal.Status == http.StatusNotFound && refusal.Message == "page not found":
		refusal.Message = host + " is not a dockgate gateway, or is older than this command"
	case refusal.Status == http.StatusUnauthorized && refusal.Message == "Unauthorized":
		refusal.Message = host + " does not accept your certificate: it may have expired, been revoked or come from another CA"
	}
	return nil, refusal
}

// Call is [Endpoint.Do] with the answer decoded into out, unless that is nil.
func (e Endpoint) Call(ctx context.Context, method, path string, query url.Values, in, out any) error {
	reply, err := e.Do(ctx, method, path, query, in)
	if err != nil {
		return err
	}
	if out != nil {
		err = json.NewDecoder(io.LimitReader(reply.Body, maxAnswer)).Decode(out)
	}
	if err := errors.Join(err, reply.Body.Close()); err != nil {
		return fmt.Errorf("reading the answer of %s: %w", e.Host, err)
	}
	return nil
}
