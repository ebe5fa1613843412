package buildkit

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"

	"github.com/docker/docker/api/types/registry"
	"github.com/moby/buildkit/session/auth"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// maxSessionHeader has room for the patterns of a .dockerignore, which travel as metadata.
const maxSessionHeader = 1 << 20

// HasLogins reports whether the session that header describes offers registry logins.
func HasLogins(header http.Header) bool {
	return slices.Contains(header.Values(sessionHeaders+"Grpc-Method"), auth.Auth_Credentials_FullMethodName)
}

// Relay passes the daemon's calls on a session to its client until either leaves. Meanwhile the
// gateway can ask that client for a login too. header has been through [ClaimSession].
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
