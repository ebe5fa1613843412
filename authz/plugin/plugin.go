package plugin

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"dockgate/engine"
	"dockgate/engine/daemon"
	"dockgate/internal/span"
)

const (
	// maxAnswer bounds what is read of a plugin's reply.
	maxAnswer = 1 << 20
	// After this many time-outs in a row, one call at a time waits for the plugin and the rest fail at once.
	maxTimeouts = 3

	unreachable = "dockgate cannot reach it; is it running?"
)

var failures, _ = otel.Meter(span.Scope).Int64Counter("dockgate.plugin.failures", // fails only for a bad name
	metric.WithDescription("Calls to authorization plugins that gave no verdict."))

// Plugin is one plugin. It is found and activated on first use, and again after it was lost.
type Plugin struct {
	Config
	daemon *daemon.Client

	active   atomic.Pointer[endpoint]
	timeouts atomic.Int32
	probing  atomic.Bool
}

// String is the name in messages: for a path, that of the file without its extension.
func (p *Plugin) String() string {
	if filepath.IsAbs(p.Name) {
		return strings.TrimSuffix(filepath.Base(p.Name), filepath.Ext(p.Name))
	}
	return p.Name
}

// Check finds and activates the plugin, and asks it nothing.
func (p *Plugin) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	_, err := p.activate(ctx)
	return err
}

// ask returns nil only if the plugin allows. Errors are in the daemon's words.
func (p *Plugin) ask(ctx context.Context, method string, message []byte) error {
	ctx, s := span.Start(ctx, "plugin "+p.String(), trace.WithSpanKind(trace.SpanKindClient))
	verdict, err := p.verdict(ctx, method, message)
	if s.IsRecording() {
		s.SetAttributes(attribute.String("rpc.method", method), attribute.Bool("dockgate.allowed", verdict.Allow && err == nil))
	}
	span.End(s, err)
	switch {
	case err != nil:
		if ctx.Err() == nil {
			failures.Add(ctx, 1, metric.WithAttributes(attribute.String("plugin", p.String())))
		}
		failed := engine.AsError(err)
		text := fmt.Sprintf("plugin %s failed with error: %s: %s", p, method, failed.Message)
		return &engine.Error{Status: http.StatusInternalServerError, Message: text, Cause: failed.Cause}
	case !verdict.Allow:
		return engine.Errorf(http.StatusForbidden, "authorization denied by plugin %s: %s", p, verdict.Msg)
	}
	return nil
}

// failure is text that the client is told, and a cause that only the log gets.
func failure(text string, cause error) error { return &engine.Error{Message: text, Cause: cause} }

func (p *Plugin) verdict(ctx context.Context, method string, message []byte) (verdict Verdict, err error) {
	if p.timeouts.Load() >= maxTimeouts {
		if p.probing.Swap(true) {
			return verdict, failure("it has stopped answering", nil)
		}
		defer p.probing.Store(false)
	}
	limited, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	err = p.call(limited, method, message, &verdict)
	switch {
	case err != nil && ctx.Err() != nil:
		return verdict, failure("the request was cancelled", nil)
	case err != nil && limited.Err() != nil:
		p.timeouts.Add(1)
		return verdict, failure(fmt.Sprintf("no answer within %v", p.Timeout), nil)
	case err == nil && verdict.Err != "":
		err = failure(verdict.Err, nil)
	}
	p.timeouts.Store(0)
	return verdict, err
}

// call tries the known address first. If nothing answers there, the plugin may have been restarted or moved.
func (p *Plugin) call(ctx context.Context, method string, message []byte, verdict *Verdict) error {
	if known := p.active.Load(); known != nil {
		lost, err := known.post(ctx, method, message, verdict)
		if !lost || ctx.Err() != nil {
			return err
		}
		p.active.CompareAndSwap(known, nil)
	}
	found, err := p.activate(ctx)
	if err == nil {
		_, err = found.post(ctx, method, message, verdict)
	}
	return err
}

func (p *Plugin) activate(ctx context.Context) (*endpoint, error) {
	at, err := discover(ctx, p.Name, p.daemon)
	if err != nil {
		return nil, failure(unreachable, err)
	}
	found := &endpoint{address: at}
	found.transport.Dial = found.dial
	if found.tls != nil {
		found.transport.TLS = func() (*tls.Config, error) { return found.tls, nil }
	}
	var offered manifest
	if _, err := found.post(ctx, activate, nil, &offered); err != nil {
		return nil, err
	}
	if !slices.Contains(offered.Implements, subsystem) {
		return nil, failure("it does not implement "+subsystem, nil)
	}
	p.active.Store(found)
	return found, nil
}

// endpoint is an address with its kept-alive connections, which close once they are left unused.
type endpoint struct {
	address
	transport daemon.Transport
}

func (e *endpoint) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, e.network, e.host)
}

// post makes one call. lost says that no reply came.
func (e *endpoint) post(ctx context.Context, method string, message []byte, answer any) (lost bool, err error) {
	request := &http.Request{
		Method: http.MethodPost,
		URL:    &url.URL{Path: "/" + method},
		Host:   "plugin.moby.localhost",
		Header: http.Header{"Accept": {mediaType}, "User-Agent": {"dockgate"}},
	}
	if e.network == "tcp" {
		request.Host = e.host
	}
	if len(message) > 0 {
		request.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(message)), nil }
		request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(message)), int64(len(message))
	}
	span.Inject(ctx, request.Header)
	reply, err := e.transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return true, failure(unreachable, engine.AsError(err).Cause) // its message is about the daemon
	}
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxAnswer))
	_ = reply.Body.Close() // only gives up the connection
	if reply.StatusCode != http.StatusOK {
		var verdict Verdict
		_ = json.Unmarshal(text, &verdict) // other text is shown as it is
		return false, failure(cmp.Or(verdict.Err, strings.TrimSpace(string(text)), reply.Status), nil)
	}
	err = cmp.Or(err, json.Unmarshal(text, answer))
	if err != nil {
		return false, failure("its answer is not valid JSON", err)
	}
	return false, nil
}
