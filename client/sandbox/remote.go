package sandbox

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"dockgate/client"
	"dockgate/client/connect"
	"dockgate/engine"
	"dockgate/proxy/connectwire"
	"dockgate/proxy/portforward/wire"
)

const (
	// answerTime bounds a call to the gateway, and removalTime the one that waits for the removal.
	answerTime  = time.Minute
	removalTime = 3 * time.Minute
	// retryTime is well below the time for which the gateway waits to be held again.
	retryTime = 500 * time.Millisecond
	// breakTime is how long a job that has ended waits for a gateway that is out of reach.
	breakTime = 10 * time.Second
	// maxAnswer bounds what is read of one, as the server is not trusted.
	maxAnswer = 1 << 20
)

// validName keeps what the gateway calls a sandbox safe in a path and in a variable.
var validName = regexp.MustCompile(`^[a-z0-9-]{1,63}(\.[a-z0-9]{1,16}){1,8}$`)

func idOf(name string) string { return name[strings.LastIndexByte(name, '.')+1:] }

// remote is a sandbox on the gateway.
type remote struct {
	name    string
	gateway client.Endpoint
	// dial leads to the gateway as the caller, outside this sandbox.
	dial client.Dial
}

func open(ctx context.Context, home connect.Home, o Options) (r *remote, err error) {
	r = &remote{}
	r.gateway, err = home.Gateway()
	if err != nil {
		return nil, err
	}
	if outer := os.Getenv(Variable); validName.MatchString(outer) && r.gateway.Host == connect.PrivateHost(idOf(outer)) {
		r.dial = connect.DialThrough(idOf(outer))
	} else if r.dial, err = r.gateway.Dialer(); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	request := connectwire.SandboxRequest{Role: o.Role, Seconds: int64(math.Ceil((o.TTL + connectwire.WindUp).Seconds()))}
	reply, err := r.dial.Do(ctx, r.gateway.Host, http.MethodPost, connectwire.SandboxesPath, nil, request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	var opened connectwire.Sandbox
	if json.NewDecoder(io.LimitReader(reply.Body, maxAnswer)).Decode(&opened) != nil || !validName.MatchString(opened.Name) {
		return nil, fmt.Errorf("the answer of %s names no sandbox", r.gateway.Host)
	}
	r.name = opened.Name
	return r, nil
}

func (r *remote) do(ctx context.Context, method, path string) (*http.Response, error) {
	return r.dial.Do(ctx, r.gateway.Host, method, path, url.Values{"name": {r.name}}, nil)
}

// dialInside returns a connection that the gateway has confined to the sandbox. The command's
// requests travel on no other kind.
func (r *remote) dialInside(ctx context.Context) (wire.Conn, error) {
	conn, err := r.dial(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = r.enter(conn)
	if !stop() {
		return nil, ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (r *remote) enter(conn wire.Conn) error {
	request := &http.Request{
		Method: http.MethodGet, URL: &url.URL{Path: "/dockgate/whoami"}, Host: "localhost",
		Header: http.Header{connectwire.SandboxHeader: {r.name}, "User-Agent": {"dockgate-sandbox"}},
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	reply, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxAnswer)), request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return engine.ReadError(reply)
	}
	answer, err := io.ReadAll(reply.Body)
	if err != nil {
		return err
	}
	var self struct{ Sandbox string }
	if json.Unmarshal(answer, &self) != nil || self.Sandbox != r.name {
		return errors.New("the gateway has not put the connection into the sandbox")
	}
	return nil
}

// lostError says that the sandbox has gone while its command ran.
type lostError struct{ reason string }

func (e *lostError) Error() string {
	return "the command was stopped, as its sandbox has ended: " + e.reason
}

// hold keeps the sandbox until ctx ends, also over a restart of the gateway or a broken link.
func (r *remote) hold(ctx context.Context) error {
	for {
		if reason := r.holdOnce(ctx); reason != "" {
			return &lostError{reason}
		}
		select {
		case <-time.After(retryTime):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// holdOnce returns why the sandbox has ended, or "" if the call has only broken off.
func (r *remote) holdOnce(ctx context.Context) (reason string) {
	reply, err := r.do(ctx, http.MethodGet, connectwire.HoldPath)
	if err != nil {
		switch refusal := engine.AsError(err); refusal.Status {
		case http.StatusGone:
			return "the gateway no longer has it"
		case http.StatusUnauthorized:
			return refusal.Message
		}
		return ""
	}
	defer reply.Body.Close()
	var end connectwire.SandboxEnd
	_ = json.NewDecoder(io.LimitReader(reply.Body, maxAnswer)).Decode(&end) // a break leaves no reason
	return end.Reason
}

// end returns once the gateway has removed all that the sandbox holds. It outlasts a short break
// in the link, as the gateway takes minutes to notice a client that has vanished without a word.
func (r *remote) end(ctx context.Context) error {
	err := r.endOnce(ctx)
	for failed := time.Now(); isBreak(err) && time.Since(failed) < breakTime && ctx.Err() == nil; err = r.endOnce(ctx) {
		time.Sleep(retryTime)
	}
	return err
}

func isBreak(err error) bool {
	_, answered := errors.AsType[*engine.Error](err)
	return err != nil && !answered
}

func (r *remote) endOnce(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, removalTime)
	defer cancel()
	reply, err := r.do(ctx, http.MethodDelete, connectwire.SandboxesPath)
	switch {
	case err == nil:
		return reply.Body.Close()
	case engine.AsError(err).Status == http.StatusGone:
		return nil
	}
	return err
}
