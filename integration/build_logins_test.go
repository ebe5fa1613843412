package integration

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	control "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/client/llb"
	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/session/auth"
	"github.com/moby/buildkit/session/grpchijack"
	"google.golang.org/grpc"

	"dockgate/integration/testbed"
)

func TestBuildsPullWithARegistryToken(t *testing.T) {
	t.Parallel()
	gate, open := testbed.SharedGateway(t), testbed.NewRegistry(t, nil)
	open.Seed(t, gate.Engine, testbed.Image, "base:1")
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: open.Loopback})
	guarded := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer the-token" {
			w.Header().Set("Www-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(guarded.Close)
	host := guarded.Listener.Addr().String()

	for _, builder := range []dockerBuilder{withBuildKit, withClassic} {
		user, dockerfile := buildUser(t, gate), "FROM "+host+"/base:1\nCOPY mark /"
		gate.Run(t, "grant", user.Name, "use", "privileges", "local-registry")
		if result := builder.build(t, user, dockerfile).Run(t); result.Code == 0 {
			t.Errorf("built without the token: %v", result)
		}
		config := fmt.Appendf(nil, `{"auths": {%q: {"registrytoken": "the-token"}}}`, host)
		testbed.Check(t, os.WriteFile(filepath.Join(user.Config, "config.json"), config, 0o600))
		builder.build(t, user, dockerfile).OK(t)
	}
}

// sessionLogin serves one password in a session.
type sessionLogin struct {
	auth.UnimplementedAuthServer
	user, password string
}

func (l *sessionLogin) Register(server *grpc.Server) { auth.RegisterAuthServer(server, l) }

func (l *sessionLogin) Credentials(context.Context, *auth.CredentialsRequest) (*auth.CredentialsResponse, error) {
	return &auth.CredentialsResponse{Username: l.user, Secret: l.password}, nil
}

func TestCoreBuildKitTakesALoginFromASessionInsideTheTunnel(t *testing.T) {
	t.Parallel()
	gate, registry := testbed.SharedGateway(t), testbed.NewRegistry(t, map[string]string{"alice": "secret"})
	steps, err := llb.Image(registry.Seed(t, gate.Engine, testbed.Image, "base:1")).File(llb.Mkdir("/a", 0o755)).Marshal(t.Context())
	testbed.Check(t, err)
	builder := control.NewControlClient(openTunnel(t, buildUser(t, gate)))
	solve := func(password string) error {
		s, err := session.NewSession(t.Context(), "")
		testbed.Check(t, err)
		s.Allow(&sessionLogin{user: "alice", password: password})
		go s.Run(t.Context(), grpchijack.Dialer(builder)) //nolint:errcheck // The job reports a session that is missing.
		_, err = builder.Solve(t.Context(), &control.SolveRequest{Ref: testbed.Name("job"), Session: s.ID(), Definition: steps.ToPB()})
		return err
	}
	wantCallRefused(t, "a wrong password", solve("wrong"), "nauthorized")
	testbed.Check(t, solve("secret"))
}
