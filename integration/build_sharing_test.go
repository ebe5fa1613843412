package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

// This file is about what the daemon would share between the builds of different users.

func TestCoreClassicCacheIsTheNamespaces(t *testing.T) {
	t.Parallel()
	eachBuildStore(t, func(t *testing.T, gate *testbed.Gateway) {
		alice, bob, command := buildUser(t, gate), buildUser(t, gate), "echo >/"+testbed.Name("file")+" && cat /proc/sys/kernel/random/uuid >/out"
		stages := "FROM busybox\nRUN " + command + "\nLABEL a=b\nFROM busybox\nCOPY --from=0 /out /\n"
		// To the daemon, this commit is the newest result of the RUN step.
		plant := func() {
			container := bob.Docker(t, "run", "-d", "--network", "none", "busybox", "/bin/sh", "-c", command)
			bob.Docker(t, "wait", container)
			bob.Command("cp", "-", container+":/").WithStdin(contextArchive(t, map[string]string{"out": "bob's"})).OK(t)
			bob.Docker(t, "commit", container)
		}
		plant()
		first := withClassic.build(t, alice, stages, "-q", "--network", "none").OK(t)
		if builtFile(t, alice, first, "/out") == "bob's" {
			t.Fatal("alice's build took a step from bob's commit")
		}
		wantBuilt(t, "a cached build", withClassic.build(t, alice, stages, "-q", "--network", "none").OK(t), first)
		plant()
		wantBuilt(t, "a cached build after a newer commit", withClassic.build(t, alice, stages, "-q", "--network", "none").OK(t), first)

		// What a failed build got done is kept as well.
		failing := "FROM busybox\nRUN : " + alice.Name + "\nRUN echo oops$? && false"
		withClassic.build(t, alice, failing, "-q", "--network", "none").Fails(t, "oops0")
		withClassic.build(t, alice, failing, "--network", "none").Fails(t, "Using cache")
	})
}

func TestBuildKitImportsACacheOnlyWithAGrant(t *testing.T) {
	t.Parallel()
	gate, registry := testbed.SharedGateway(t), testbed.NewRegistry(t, nil)
	user, cache := buildUser(t, gate), testbed.Name("cache")
	build := func() string {
		result := withBuildKit.build(t, user, markedImage, "--cache-from", registry.Host+"/"+cache).Run(t)
		if result.Code != 0 {
			t.Fatal(result)
		}
		return result.Output()
	}
	if out := build(); !strings.Contains(out, "dockgate grant "+user.Name+" use privileges cache-import") || strings.Contains(out, "importing cache") {
		t.Errorf("want a warning and no import:\n%s", out)
	}
	gate.Run(t, "grant", user.Name, "use", "privileges", "cache-import")
	if out := build(); strings.Contains(out, "cache-import") || !strings.Contains(out, "importing cache") {
		t.Errorf("want an import and no warning:\n%s", out)
	}
}

func TestBuildKitSharesNoFetchBetweenUsers(t *testing.T) {
	t.Parallel()
	eachBuildStore(t, func(t *testing.T, gate *testbed.Gateway) {
		registry, secret := testbed.NewRegistry(t, map[string]string{"alice": "secret"}), testbed.Name("private")
		withClassic.build(t, gate.Engine.Raw(t), "FROM busybox\nENV PASSWORD="+secret, "-t", secret).OK(t)
		registry.Seed(t, gate.Engine, secret, "private:1")

		// The registry is slow to give alice her first answer.
		asked, answer := make(chan struct{}), make(chan struct{})
		hold := sync.OnceFunc(func() { close(asked); <-answer })
		forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Loopback})
		listener, err := net.Listen("tcp", ":"+testbed.Port())
		testbed.Check(t, err)
		server := &http.Server{ReadHeaderTimeout: testbed.Patience, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, _, loggedIn := r.BasicAuth(); loggedIn && strings.Contains(r.URL.Path, "/manifests/") {
				hold()
			}
			forward.ServeHTTP(w, r)
		})}
		go server.Serve(listener) //nolint:errcheck // It ends with the test.
		t.Cleanup(func() { _ = server.Close() })
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		alice, bob, host := buildUser(t, gate), buildUser(t, gate), "registry.test:"+port
		alice.Command("login", "-u", "alice", "--password-stdin", host).WithStdin("secret").OK(t)

		dockerfile := "FROM " + host + "/private:1\nWORKDIR /$PASSWORD\n"
		first := withBuildKit.build(t, alice, dockerfile).Start(t)
		<-asked
		second := withBuildKit.build(t, bob, dockerfile).Start(t)
		second.WaitFor(t, "load build definition")
		time.Sleep(time.Second) // for his question to arrive
		close(answer)
		if result := second.Wait(t); result.Code == 0 || strings.Contains(result.Output(), secret) {
			t.Errorf("bob got the answer to alice's question: %v", result)
		}
		if result := first.Wait(t); result.Code != 0 {
			t.Fatal(result)
		}
	})
}

func TestBuildKitLeavesTheHostItsDanglingImage(t *testing.T) {
	t.Parallel()
	eachBuildStore(t, func(t *testing.T, gate *testbed.Gateway) {
		user, raw := buildUser(t, gate), gate.Engine.Raw(t)
		for _, flag := range []string{"--rm", "--tag=app"} {
			label := testbed.Name("label")
			build := func(c *testbed.Client, flag string) string {
				withBuildKit.build(t, c, "FROM busybox\nLABEL "+label+"=1", "--provenance=false", flag).OK(t)
				return c.Docker(t, "images", "-aq", "--no-trunc", "--filter", "label="+label)
			}
			id := build(raw, "--rm")
			wantBuilt(t, "the same steps", build(user, flag), id)
			user.Docker(t, "rmi", id)
			raw.Docker(t, "image", "inspect", id)
		}
	})
}

func TestBuildKitSharesNoRunningStepBetweenUsers(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	dockerfile := markedImage
	// The solver joins equal steps by their digests, which is how one job would get another's source.
	seen := map[string]bool{}
	for range 2 {
		build := withBuildKit.build(t, buildUser(t, gate), dockerfile, "--progress", "rawjson").Start(t)
		build.WaitFor(t, "FROM docker.io/library/busybox")
		step := regexp.MustCompile(`"digest":"(sha256:\w+)","name":"[^"]*FROM `).FindStringSubmatch(build.Stderr())
		if step == nil || seen[step[1]] {
			t.Fatalf("want a source step of the user's own:\n%s", build.Stderr())
		}
		seen[step[1]] = true
	}
}

// BuildKit has no choice of network but the default bridge, none and the host's. Only the daemon can close that bridge.
func TestBuildKitStepsReachNoContainerOnceTheDoctorIsHeeded(t *testing.T) {
	t.Parallel()
	for _, open := range []bool{true, false} {
		t.Run(fmt.Sprint("icc=", open), func(t *testing.T) {
			t.Parallel()
			gate := testbed.SharedGateway(t)
			if !open {
				gate = testbed.NewGateway(t, testbed.GatewayOptions{Engine: testbed.NewEngine(t, testbed.EngineOptions{Flags: []string{"--icc=false"}})})
			}
			ping := func(owner *testbed.Client) string {
				return "ping -c 1 -W 1 " + owner.Docker(t, "inspect", "-f", "{{.NetworkSettings.Networks.bridge.IPAddress}}", owner.Sleeper(t)) + " >/dev/null"
			}
			reached := buildKitOutput(t, buildUser(t, gate), "FROM busybox\nRUN ("+ping(buildUser(t, gate))+" && echo namespace; "+ping(gate.Engine.Raw(t))+" && echo host; :) >/out", "--no-cache")
			wantBuilt(t, "whose containers a step reaches", reached, map[bool]string{true: "host"}[open])
			if report := gate.Command("doctor").Run(t).Output(); strings.Contains(report, `"icc": false`) != open {
				t.Errorf("the doctor says:\n%s", report)
			}
		})
	}
}
