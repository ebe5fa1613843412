package buildkit

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/registry"
	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/session/auth"
	"github.com/moby/buildkit/session/grpchijack"
	"github.com/moby/buildkit/sourcepolicy/policysession"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"dockgate/proxy/build"
)

// maxSessionHeader has room for the patterns of a .dockerignore, which travel as metadata.
const maxSessionHeader = 1 << 20

// maxLogin is more than the longest token.
const maxLogin = 32 << 10

// dirHeader names the folder that the daemon asks a session for.
const dirHeader = "dir-name"

// NeedsRelay reports whether the gateway must read the session that header describes: for its
// scope's sake, or to ask its build policy.
func NeedsRelay(r *build.Requester, header http.Header) bool {
	methods := header.Values(sessionHeaders + "Grpc-Method")
	return scopeOf(r).readsSessions() || slices.Contains(methods, policysession.PolicyVerifier_CheckPolicy_FullMethodName)
}

// Relay passes the daemon's calls on a session to its client until either leaves. Meanwhile the
// gateway can call that client too. header has been through [ClaimSession].
func (s *Service) Relay(ctx context.Context, requester *build.Requester, header http.Header, client, daemon net.Conn) error {
	m, err := newMeter(ctx)
	if err != nil {
		return errors.Join(err, client.Close())
	}
	defer m.close()
	conn, err := connect(tied{client, daemon}, m, grpc.WithMaxHeaderListSize(maxHeader))
	if err != nil {
		return errors.Join(err, client.Close())
	}
	defer conn.Close()
	conn.Connect()
	id := header.Get(sessionHeaders + "Uuid")
	s.sessions.Store(id, conn)
	defer s.sessions.CompareAndDelete(id, conn)
	mark := scopeOf(requester).mark()
	serve(daemon, m, func(c *call) error {
		all, _ := metadata.FromIncomingContext(c.Context())
		size := 0
		for _, values := range all {
			for _, value := range values {
				size += 2 * (len(value) + fieldCost)
			}
		}
		m.add(size)
		defer m.add(-size)
		for i, name := range all[dirHeader] {
			all[dirHeader][i] = strings.TrimSuffix(name, mark)
		}
		c.ctx = metadata.NewOutgoingContext(c.Context(), all)
		return pass(conn, c)
	}, grpc.MaxHeaderListSize(maxSessionHeader))
	return nil
}

// awaitSession returns a relayed session, or nil. A client opens one beside its job, so it may come after it.
func (s *Service) awaitSession(ctx context.Context, id string) *grpc.ClientConn {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
		if conn, found := s.sessions.Load(id); found {
			return conn.(*grpc.ClientConn)
		}
	}
	return nil
}

// tied is a connection that takes another with it when it is closed.
type tied struct {
	net.Conn
	other net.Conn
}

func (t tied) Close() error { return errors.Join(t.Conn.Close(), t.other.Close()) }

// login returns what the job's session has for an image's registry. Without an answer, that is no login.
func (j *job) login(ctx context.Context, image reference.Named, actions string) registry.AuthConfig {
	if j.session == "" || j.session == j.uploadSession {
		return registry.AuthConfig{}
	}
	conn := j.service.awaitSession(ctx, j.session)
	if conn == nil {
		return registry.AuthConfig{}
	}
	host := reference.Domain(image)
	if host == "docker.io" {
		host = "registry-1.docker.io"
	}
	client := auth.NewAuthClient(conn)
	// A login that is a token is given only as the answer to a challenge. This one names no
	// server, so a client with any other login fails it without a request.
	challenge := &auth.FetchTokenRequest{Host: host, Scopes: []string{"repository:" + reference.Path(image) + ":" + actions}}
	token, _ := client.FetchToken(ctx, challenge, grpc.MaxCallRecvMsgSize(maxLogin))
	if token.GetToken() != "" {
		return registry.AuthConfig{RegistryToken: token.Token}
	}
	reply, _ := client.Credentials(ctx, &auth.CredentialsRequest{Host: host}, grpc.MaxCallRecvMsgSize(maxLogin))
	if reply.GetUsername() == "" {
		return registry.AuthConfig{IdentityToken: reply.GetSecret()}
	}
	return registry.AuthConfig{Username: reply.Username, Password: reply.Secret}
}

// tunneledSession serves a session that is opened inside the tunnel, as BuildKit's Go client does by default.
func (t *Tunnel) tunneledSession(c *call) error {
	header := http.Header{}
	for _, key := range []string{"Uuid", "Name", "Sharedkey", "Grpc-Method"} {
		header[sessionHeaders+key] = metadata.ValueFromIncomingContext(c.Context(), sessionHeaders+key)
	}
	if err := ClaimSession(t.Requester, header); err != nil {
		return err
	}
	if !NeedsRelay(t.Requester, header) {
		for key, values := range header {
			for _, value := range values {
				c.ctx = metadata.AppendToOutgoingContext(c.ctx, key, value)
			}
		}
		return pass(t.daemon, c)
	}
	ctx, hangUp := context.WithCancel(c.ctx)
	defer hangUp()
	daemon, err := grpchijack.Dialer(t.control)(ctx, "h2c", header)
	if err != nil {
		return err
	}
	client, _, _ := grpchijack.Hijack(&grpc.GenericServerStream[control.BytesMessage, control.BytesMessage]{ServerStream: c})
	ended := make(chan error, 1)
	go func() {
		ended <- t.service.Relay(ctx, t.Requester, header, streamConn{client, hangUp}, streamConn{daemon, hangUp})
	}()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done(): // only the end of the call ends a read from the client
		return nil
	}
}

// streamConn is a connection inside a gRPC call. Its own Close would wait for the other side, and
// keep all that it sends meanwhile.
type streamConn struct {
	net.Conn
	hangUp context.CancelFunc
}

func (s streamConn) Close() error {
	s.hangUp()
	return nil
}
