package integration

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"dockgate/integration/testbed"
)

// This file is about what the daemon would share between the builds of different users.

func TestCoreClassicCacheIsTheNamespaces(t *testing.T) {
	t.Parallel()
	eachBuildStore(t, func(t *testing.T, gate *testbed.Gateway) {
		alice, bob, command := buildUser(t, gate), buildUser(t, gate), "echo >/"+testbed.Name("file")+" && cat /proc/sys/kernel/random/uuid >/out"
		// Other tests remove children of busybox, which can make a build start again.
		raw, base := gate.Engine.Raw(t), testbed.Name("base")+":1"
		withClassic.build(t, raw, "FROM busybox\nCOPY mark /"+testbed.Name("mark"), "--no-cache", "-t", base).OK(t)
		for _, user := range []*testbed.Client{alice, bob} {
			gate.Run(t, "grant", user.Name, "use", "hostimages", base)
		}
		stages := "FROM " + base + "\nRUN " + command + "\nLABEL a=b\nFROM " + base + "\nCOPY --from=0 /out /\n"
		// To the daemon, this commit is the newest result of the RUN step.
		plant := func() {
			container := bob.Docker(t, "run", "-d", "--network", "none", base, "/bin/sh", "-c", command)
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
		failing := "FROM busybox\nRUN : " + alice.Name + "\nRUN echo oops$? && sleep 0.5 && false" // the output of a step that ends at once can be lost
		withClassic.build(t, alice, failing, "-q", "--network", "none").Fails(t, "oops0")
		withClassic.build(t, alice, failing, "--network", "none").Fails(t, "Using cache")
	})
}

// If another's step is the newest, the daemon makes the user's anew from their stage. The containerd store often cannot.
func TestClassicBuildsOfOneDockerfileByTwoUsersGoOnWorking(t *testing.T) {
	t.Parallel()
	eachBuildStore(t, func(t *testing.T, gate *testbed.Gateway) {
		alice, bob := buildUser(t, gate), buildUser(t, gate)
		dockerfile := "FROM busybox\nRUN : " + alice.Name + "\nCOPY mark /"
		for _, user := range []*testbed.Client{alice, bob, alice, alice} {
			withClassic.build(t, user, dockerfile, "--network", "none", "-t", "app").OK(t)
		}
		wantAll(t, withClassic.build(t, alice, dockerfile, "--network", "none", "-t", "app").OK(t), "Using cache")
		wantBuilt(t, "alice's image", builtFile(t, alice, "app", "/mark"), alice.Name)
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
		withClassic.build(t, gate.Engine.Raw(t), "FROM busybox\nENV PASSWORD="+secret, "--no-cache", "-t", secret).OK(t)
		registry.Seed(t, gate.Engine, secret, "private:1")

		// The registry is slow to give alice her first answer.
		asked, answer := make(chan struct{}), make(chan struct{})
		hold := sync.OnceFunc(func() { close(asked); <-answer })
		host := inFrontOf(t, registry, func(r *http.Request) {
			if _, _, loggedIn := r.BasicAuth(); loggedIn && strings.Contains(r.URL.Path, "/manifests/") {
				hold()
			}
		})
		alice, bob := buildUser(t, gate), buildUser(t, gate)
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
				return listImages(t, c, "-aq", "--no-trunc", "--filter", "label="+label)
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

// pushDeclaring pushes an image whose one layer holds /out, and which declares the hash of the layer that would hold declared.
func pushDeclaring(t *testing.T, registry *testbed.Registry, out, declared string) string {
	t.Helper()
	name := testbed.Name("image")
	send := func(method, address, kind, body string) string {
		request, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(body))
		testbed.Check(t, err)
		request.Header.Set("Content-Type", kind)
		reply, err := http.DefaultClient.Do(request)
		testbed.Check(t, err)
		testbed.Check(t, reply.Body.Close())
		return reply.Header.Get("Location")
	}
	repository := "http://" + registry.Loopback + "/v2/" + name
	blob := func(kind, data string) string {
		send("PUT", send("POST", repository+"/blobs/uploads/", "", "")+"&digest="+digest.FromString(data).String(), "application/octet-stream", data)
		return fmt.Sprintf(`{"mediaType":"application/vnd.docker.%s","size":%d,"digest":%q}`, kind, len(data), digest.FromString(data))
	}
	layer := func(text string) string { return contextArchive(t, map[string]string{"out": text}) }
	const manifest = "application/vnd.docker.distribution.manifest.v2+json"
	send("PUT", repository+"/manifests/latest", manifest, fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,"config":%s,"layers":[%s]}`, manifest,
		blob("container.image.v1+json", fmt.Sprintf(`{"os":"linux","architecture":%q,"author":%q,"config":{},"rootfs":{"type":"layers","diff_ids":[%q]}}`, runtime.GOARCH, name, digest.FromString(layer(declared)))),
		blob("image.rootfs.diff.tar.gzip", testbed.Command("/bin/gzip").WithStdin(layer(out)).Run(t).Stdout)))
	return registry.Host + "/" + name
}

func TestBuildKitTakesNoLayerForAnother(t *testing.T) {
	t.Parallel()
	eachBuildStore(t, func(t *testing.T, gate *testbed.Gateway) {
		registry, alice, bob, text := testbed.NewRegistry(t, nil), buildUser(t, gate), buildUser(t, gate), testbed.Name("text")
		wrong, right := pushDeclaring(t, registry, "wrong", text), pushDeclaring(t, registry, text, text)
		if result := withBuildKit.build(t, bob, "FROM "+wrong+"\nCOPY mark /").Run(t); result.Code == 0 {
			t.Errorf("bob built on layers that are not the declared ones: %v", result)
		}
		if result := withBuildKit.build(t, alice, "FROM "+right+"\nCOPY mark /").Run(t); result.Code != 0 || !strings.Contains(result.Output(), "[internal] pull "+right) || strings.Contains(result.Output(), "dockgate") {
			t.Errorf("want a build that shows its pull, with plain names: %v", result)
		}
		wantBuilt(t, "alice's base", buildKitOutput(t, alice, "FROM "+right), text)
		wantBuilt(t, "alice's base with --pull", buildKitOutput(t, alice, "FROM "+right, "--pull"), text)
		alice.Refused(t, "No such image", "image", "inspect", right) // so the next build asks the registry for the tag
	})
}

func TestBuildKitPullsEachPlatformOfABase(t *testing.T) {
	t.Parallel()
	gate, registry := containerdBuildGateway(t), testbed.NewRegistry(t, nil)
	name, raw, dir := registry.Host+"/"+testbed.Name("base"), gate.Engine.Raw(t), t.TempDir()
	const platforms = "--platform=linux/amd64,linux/arm64"
	withBuildKit.build(t, raw, "FROM scratch\nARG TARGETARCH\nCOPY <<END /out\n$TARGETARCH "+name+"\nEND", platforms, "--output", "type=image,store=false,unpack=false,push=true,name="+name).OK(t)
	withBuildKit.build(t, buildUser(t, gate), "FROM "+name, platforms, "--output", dir).OK(t)
	for _, arch := range []string{"amd64", "arm64"} {
		wantBuilt(t, "the base", readBuilt(t, dir, "linux_"+arch, "out"), arch+" "+name)
	}
}

func TestBuildKitReadsAPulledBaseByItsDigest(t *testing.T) {
	t.Parallel()
	eachBuildStore(t, func(t *testing.T, gate *testbed.Gateway) {
		// The base is also the host's busybox, which the user may use and whose tag the host may move.
		base, file := testbed.NewRegistry(t, nil).Seed(t, gate.Engine, testbed.Image, "base:1"), filepath.Join(t.TempDir(), "metadata")
		withBuildKit.build(t, buildUser(t, gate), "FROM "+base+"\nCOPY mark /", "--metadata-file", file).OK(t)
		if metadata := readBuilt(t, file); !strings.Contains(metadata, "/base@") || strings.Contains(metadata, "busybox") {
			t.Errorf("want the provenance to name the base alone:\n%s", metadata)
		}
	})
}
