package host_test

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"dockgate/authz"
	"dockgate/authz/host"
	"dockgate/engine"
)

func TestLocalHostsAreKnownInEverySpelling(t *testing.T) {
	for want, hosts := range map[bool]string{
		true:  "localhost LOCALHOST. a.localhost localhost.localdomain ip6-localhost 127.0.0.2 127.1 2130706433 0x7f000001 0177.0.0.1 0.0.0.0 169.254.0.1 ::1 :: ::ffff:127.0.0.1 fe80::1%eth0 ｌocalhost",
		false: "docker.io registry registry1 localhost.example.com 10.0.0.1 2001:db8::1 1.example.com",
	} {
		for name := range strings.FieldsSeq(hosts) {
			if host.IsLocalHost(name) != want {
				t.Errorf("IsLocalHost(%q) = %v", name, !want)
			}
		}
	}
}

// hosts resolves the names that it lists, fails for "unknown.test", and never answers for any other.
type hosts map[string]string

func (h hosts) LookupNetIP(ctx context.Context, _, host string) (addresses []netip.Addr, err error) {
	if host == "unknown.test" {
		return nil, errors.New("no such host")
	}
	for address := range strings.FieldsSeq(h[host]) {
		addresses = append(addresses, netip.MustParseAddr(address))
	}
	if addresses == nil {
		<-ctx.Done()
	}
	return addresses, ctx.Err()
}

func TestANameThatResolvesToTheHostIsALocalRegistry(t *testing.T) {
	names := hosts{"far.test": "192.0.2.1 2001:db8::1", "loop.test": "127.0.1.1", "link.test": "169.254.0.1", "mixed.test": "192.0.2.1 ::ffff:127.0.0.1"}
	const local, all = "privileges local-registry", "registries *"
	for _, c := range []struct {
		host, proxy string
		grants      granted
		refused     string
		wait        time.Duration
	}{
		{host: "far.test", grants: granted{all}},
		{host: "loop.test:5000", grants: granted{all}, refused: local},
		{host: "link.test", grants: granted{all}, refused: local},
		{host: "mixed.test", grants: granted{all}, refused: local},
		{host: "loop.test", grants: granted{all, local}},
		{host: "unknown.test", grants: granted{all}},
		{host: "silent.test", grants: granted{all}, wait: 3 * time.Second},
		{host: "silent.test", proxy: "http://proxy.test", grants: granted{all}, wait: 100 * time.Millisecond},
		{host: "silent.test", refused: "registries silent.test"},
		{host: "docker.io", grants: granted{all}},
	} {
		for _, request := range []string{
			"POST /images/create?fromImage=HOST/a", "POST /images/HOST/a/push", "GET /distribution/HOST/a/json",
			"GET /images/search?term=HOST/a", `POST /auth {"serveraddress":"HOST"}`,
		} {
			synctest.Test(t, func(t *testing.T) {
				request, start := strings.ReplaceAll(request, "HOST", c.host), time.Now()
				call, err := newCall(request, c.grants, &fakeDaemon{objects: map[string]string{"/info": `{"HttpsProxy":"` + c.proxy + `"}`}})
				if err != nil {
					t.Fatal(err)
				}
				call.Daemon.Resolver = names
				_, err = host.Check(t.Context(), call, nil)
				if got := strings.Join(outcome{Call: call}.refused(), ", "); got != c.refused || (err == nil) != (got == "") || time.Since(start) != c.wait {
					t.Errorf("%s lacks %q after %v, want %q after %v: %v", request, got, time.Since(start), c.refused, c.wait, err)
				}
			})
		}
	}
}

func TestRequireRefusesARegistryLikeAPull(t *testing.T) {
	base, err := host.RegistryNeeds("FROM", "ghcr.io/team/base:1")
	if err != nil {
		t.Fatal(err)
	}
	call := &authz.Call{Request: &engine.Request{}, Checker: &authz.Checker{Authorizer: granted{"registries docker.io"}}}
	wantError(t, host.Require(t.Context(), call, base...), http.StatusForbidden, `FROM ghcr.io/team/base:1 needs registries "ghcr.io"`)
}
