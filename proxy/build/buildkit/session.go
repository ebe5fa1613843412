package buildkit

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/docker/docker/api/types/registry"
	"github.com/moby/buildkit/session/auth"
	"github.com/moby/buildkit/sourcepolicy/policysession"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"dockgate/proxy/build"
)

// maxSessionHeader has room for the patterns of a .dockerignore, which travel as metadata.
const maxSessionHeader = 1 << 20

// NeedsRelay reports whether the gateway may have to call the session that header describes: for its
// build policy, or for the logins that a namespace's base images are pulled with.
func NeedsRelay(c *build.Caller, header http.Header) bool {
	methods := header.Values(sessionHeaders + "Grpc-Method")
	return slices.Contains(methods, policysession.PolicyVerifier_CheckPolicy_FullMethodName) ||
		c.Namespace != "" && slices.Contains(methods, auth.Auth_Credentials_FullMethodName)
}

// Relay passes the daemon's calls on a session to its client until either leaves. Meanwhile the
// gateway can call that client too. header has been through [ClaimSession].
func (s *Service) Relay(header http.Header, client, daemon net.Conn) error {
	conn, err := connect(tied{client, daemon})
	if err != nil {
		return errors.Join(err, client.Close())
	}
	defer conn.Close()
	conn.Connect()
	id := header.Get(sessionHeaders + "Uuid")
	s.sessions.Store(id, conn)
	defer s.sessions.CompareAndDelete(id, conn)
	serve(daemon, func(c *call) error {
		all, _ := metadata.FromIncomingContext(c.Context())
		c.ctx = metadata.NewOutgoingContext(c.Context(), all)
		return pass(conn, c)
	}, grpc.MaxHeaderListSize(maxSessionHeader))
	return nil
}

// awaitSession returns a relayed session, which a client opens beside its job and so may come after it.
func (s *Service) awaitSession(ctx context.Context, id string) (*grpc.ClientConn, error) {
	ctx, cancel := context.WithTimeout(ctx, maxLookup)
	defer cancel()
	for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
		if conn, found := s.sessions.Load(id); found {
			return conn.(*grpc.ClientConn), nil
		}
	}
	return nil, build.Invalid("the session with the build's policy is not open")
}

// tied is a connection that takes another with it when it is closed.
type tied struct {
	net.Conn
	other net.Conn
}

func (t tied) Close() error { return errors.Join(t.Conn.Close(), t.other.Close()) }

// login returns what the session has for a registry. Without an answer, that is no login.
func (s *Service) login(ctx context.Context, session, host string) registry.AuthConfig {
	conn, found := s.sessions.Load(session)
	if !found {
		return registry.AuthConfig{}
	}
	if host == "docker.io" {
		host = "registry-1.docker.io"
	}
	reply, _ := auth.NewAuthClient(conn.(*grpc.ClientConn)).Credentials(ctx, &auth.CredentialsRequest{Host: host})
	if reply.GetUsername() == "" {
		return registry.AuthConfig{IdentityToken: reply.GetSecret()}
	}
	return registry.AuthConfig{Username: reply.Username, Password: reply.Secret}
}
