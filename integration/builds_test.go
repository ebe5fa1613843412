package integration

import (
	"archive/tar"
	"bytes"
	"cmp"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
)

// This file holds what the tests of both builders share, and the promises that both keep.

// buildUser adds a user with the role edit, in a namespace of their own, who may use the host's busybox.
func buildUser(t *testing.T, gate *testbed.Gateway) *testbed.Client {
	t.Helper()
	user := gate.AddUser(t, testbed.Name("dev"))
	gate.Run(t, "grant", user.Name, "use", "hostimages", testbed.Image)
	return user
}

var containerdBuilds testbed.Shared[testbed.Gateway]

func containerdBuildGateway(t *testing.T) *testbed.Gateway {
	t.Helper()
	return containerdBuilds.Get(t, func(t testing.TB) *testbed.Gateway {
		return testbed.NewGateway(t, testbed.GatewayOptions{Engine: testbed.NewEngine(t, testbed.EngineOptions{ContainerdStore: true})})
	})
}

// dockerBuilder is a value of DOCKER_BUILDKIT.
type dockerBuilder string

const (
	withBuildKit dockerBuilder = "1"
	withClassic  dockerBuilder = "0"
)

// build prepares docker build for a Dockerfile, beside a file "mark" that holds the user's name.
func (b dockerBuilder) build(t *testing.T, user *testbed.Client, dockerfile string, flags ...string) *testbed.Cmd {
	t.Helper()
	dir := testbed.Files(t, map[string]string{"Dockerfile": dockerfile, "mark": user.Name})
	return user.Command(slices.Concat([]string{"build"}, flags, []string{dir})...).WithEnv("DOCKER_BUILDKIT="+string(b), "BUILDKIT_PROGRESS=plain")
}

// eachBuilder runs a test for both builders, and on the newest engine for both image stores.
func eachBuilder(t *testing.T, test func(*testing.T, *testbed.Gateway, dockerBuilder)) {
	t.Helper()
	for name, builder := range map[string]dockerBuilder{"buildkit": withBuildKit, "classic": withClassic} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachBuildStore(t, func(t *testing.T, gate *testbed.Gateway) { test(t, gate, builder) })
		})
	}
}

func eachBuildStore(t *testing.T, test func(*testing.T, *testbed.Gateway)) {
	t.Helper()
	t.Run("default", func(t *testing.T) {
		t.Parallel()
		test(t, testbed.SharedGateway(t))
	})
	if testbed.EngineVersion() == "28" { // Engine 29 has this store by default
		t.Run("containerd", func(t *testing.T) {
			t.Parallel()
			test(t, containerdBuildGateway(t))
		})
	}
}

func builtFile(t *testing.T, user *testbed.Client, image, path string) string {
	t.Helper()
	return user.Docker(t, "run", "--rm", "--pull", "never", "--network", "none", image, "cat", path)
}

func wantBuilt(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func readBuilt(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	testbed.Check(t, err)
	return strings.TrimSpace(string(data))
}

// contextArchive makes a tar of files. A content that starts with "->" makes a symlink.
func contextArchive(t *testing.T, files map[string]string) string {
	t.Helper()
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if target, isLink := strings.CutPrefix(files[name], "->"); isLink {
			testbed.Check(t, out.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}))
			continue
		}
		testbed.Check(t, out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(files[name]))}))
		_, err := out.Write([]byte(files[name]))
		testbed.Check(t, err)
	}
	testbed.Check(t, out.Close())
	return archive.String()
}

const markedImage = "FROM busybox\nCOPY mark /\n"

func TestCoreBuildsOfOneNameStayApart(t *testing.T) {
	t.Parallel()
	eachBuilder(t, func(t *testing.T, gate *testbed.Gateway, builder dockerBuilder) {
		alice, bob, ci, app := buildUser(t, gate), buildUser(t, gate), hostWideEditor(t, gate), testbed.Name("app")
		for _, user := range []*testbed.Client{ci, alice, bob} {
			builder.build(t, user, markedImage, "-t", app).OK(t)
		}
		// A base by ARG, a stage and COPY --from all read the image that was just built.
		second := builder.build(t, alice, "ARG BASE\nFROM ${BASE} AS first\nFROM "+app+"\nCOPY --from=first /mark /a\nCOPY --from="+app+" /mark /b\nRUN cat /mark /a /b >/all\n",
			"--build-arg", "BASE="+app, "-t", "second:1").Run(t)
		if second.Code != 0 || !strings.Contains(second.Output(), "second:1") || strings.Contains(second.Output(), "dockgate") {
			t.Fatalf("want a build with plain names: %v", second)
		}
		wantBuilt(t, "alice's image", builtFile(t, alice, "second:1", "/all"), strings.Repeat(alice.Name, 3))
		wantBuilt(t, "bob's image", builtFile(t, bob, app, "/mark"), bob.Name)
		wantBuilt(t, "the host's image", builtFile(t, gate.Engine.Raw(t), app, "/mark"), ci.Name)
	})
}

func TestCoreBuildsWithoutANameAreTheNamespaces(t *testing.T) {
	t.Parallel()
	eachBuilder(t, func(t *testing.T, gate *testbed.Gateway, builder dockerBuilder) {
		alice, bob, file := buildUser(t, gate), buildUser(t, gate), filepath.Join(t.TempDir(), "id")
		builder.build(t, alice, markedImage+"LABEL n=1", "--iidfile", file).OK(t)
		ids := []string{readBuilt(t, file), builder.build(t, alice, markedImage+"LABEL n=2", "-q").OK(t), builder.build(t, alice, markedImage+"LABEL n=3", "-q", "-t", "app").OK(t)}
		builder.build(t, alice, markedImage, "-t", "app").OK(t) // takes the tag from the last
		dangling := alice.Docker(t, "images", "-q", "--no-trunc", "--filter", "dangling=true")
		for _, id := range ids {
			if !strings.HasPrefix(id, "sha256:") || !strings.Contains(dangling, id) {
				t.Errorf("%q is not among the dangling images %q", id, dangling)
			}
			bob.Refused(t, "No such image", "image", "inspect", id)
		}
	})
}

func TestCoreBuildsCannotReadOthersImages(t *testing.T) {
	t.Parallel()
	eachBuilder(t, func(t *testing.T, gate *testbed.Gateway, builder dockerBuilder) {
		registry := testbed.NewRegistry(t, map[string]string{"alice": "secret"})
		alice, bob, raw := buildUser(t, gate), buildUser(t, gate), gate.Engine.Raw(t)
		local := testbed.Name("private")
		withClassic.build(t, raw, "FROM busybox\nENV PASSWORD="+local+"\n", "--no-cache", "-t", local).OK(t)
		private := registry.Seed(t, gate.Engine, local, "team/private:1")
		raw.Docker(t, "tag", local, private) // the host has it too
		registry.Login(t, alice, "alice")
		base := private
		if builder == withBuildKit && testbed.EngineVersion() == "20.10" {
			base = testbed.Image // that BuildKit cannot be told of plain HTTP for a whole subnet
		}
		id := builder.build(t, alice, "FROM "+base+"\nCOPY mark /\n", "-q", "-t", registry.Host+"/team/own").OK(t)

		for _, name := range []string{private, registry.Host + "/team/own", "dockgate.invalid/" + alice.Name + "/" + strings.Replace(registry.Host, ":", "_", 1) + "/team/own"} {
			for _, dockerfile := range []string{"FROM " + name + "\nWORKDIR /$PASSWORD", "FROM scratch\nCOPY --from=" + name + " /bin/busybox /"} {
				if result := builder.build(t, bob, dockerfile).Run(t); result.Code == 0 || strings.Contains(result.Output(), local) {
					t.Errorf("bob built %q: %v", dockerfile, result)
				}
			}
		}
		if builder == withClassic { // BuildKit takes no ID
			builder.build(t, bob, "FROM "+id).Fails(t, "No such image")
			builder.build(t, alice, "FROM "+id+"\nLABEL a=b").OK(t)
		}
	})
}

func TestBuildsObeyRegistriesAndPrivileges(t *testing.T) {
	t.Parallel()
	gate := gatewayWithoutRegistries(t)
	for name, builder := range map[string]dockerBuilder{"buildkit": withBuildKit, "classic": withClassic} {
		for scope, add := range map[string]func(*testing.T, *testbed.Gateway) *testbed.Client{"namespace": buildUser, "host-wide": hostWideEditor} {
			t.Run(name+"/"+scope, func(t *testing.T) {
				t.Parallel()
				user, registry := add(t, gate), testbed.NewRegistry(t, nil)
				base := registry.Seed(t, gate.Engine, testbed.Image, testbed.Name("base")+":1")
				builder.build(t, user, markedImage).OK(t) // a local image takes no registry
				for _, c := range []struct{ dockerfile, flag, resource, name string }{
					{"FROM " + base + "\nCOPY mark /", "", "registries", registry.Host},
					{"FROM busybox\nADD http://" + registry.Host + "/v2/ /fetched", "", "privileges", "remote-fetch"},
					{"FROM busybox\nRUN true", "--network=host", "privileges", "host-network"},
					{"FROM busybox\nRUN :", "--cgroup-parent=/builds", "privileges", "host-cgroups"},
				} {
					flag := cmp.Or(c.flag, "--rm")
					requests := strings.Count(registry.Process.Stdout(), "\n")
					builder.build(t, user, c.dockerfile, flag).Fails(t, "dockgate grant "+user.Name+" use "+c.resource+" "+c.name)
					if now := strings.Count(registry.Process.Stdout(), "\n"); now != requests {
						t.Errorf("the registry saw the refused build %q:\n%s", c.dockerfile, registry.Process.Stdout())
					}
					gate.Run(t, "grant", user.Name, "use", c.resource, c.name)
					builder.build(t, user, c.dockerfile, flag).OK(t)
				}
				gate.Run(t, "grant", user.Name, "use", "registries", registry.Loopback)
				builder.build(t, user, "FROM scratch\nCOPY --from="+registry.Loopback+"/base /a /").Fails(t, `privileges "local-registry"`)
			})
		}
	}
}

func TestCoreBuildsWithoutTheRightSaySo(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: testbed.SharedEngine(t)})
	viewer, tag := gate.AddUser(t, "viewer", "--role", "view"), testbed.Name("app")
	for _, builder := range []dockerBuilder{withBuildKit, withClassic} {
		builder.build(t, viewer, markedImage, "-t", tag).Fails(t, "dockgate grant viewer create builds")
	}
	gate.Engine.NeverSaw(t, tag)
	if log := gate.Stdout(); !strings.Contains(log, "/grpc") || strings.Contains(log, "moby/buildkit") || strings.Contains(log, `"code":101`) {
		t.Errorf("want refused tunnels, and no fall-back to a container:\n%s", log)
	}
}

func TestBuildsByComposeStayApart(t *testing.T) {
	t.Parallel()
	eachBuilder(t, func(t *testing.T, gate *testbed.Gateway, builder dockerBuilder) {
		for range 2 {
			user := buildUser(t, gate)
			dir := testbed.Files(t, map[string]string{"mark": user.Name, "Dockerfile": markedImage + "ARG WHO\nLABEL who=$WHO\n", "compose.yaml": `
name: shop
services:
  web: {build: {context: ., args: {WHO: web}}, command: "grep . /mark", network_mode: none}
  job: {build: {context: ., args: {WHO: job}}, command: "grep . /mark", network_mode: none}
`})
			out := user.Command("compose", "up", "--build").In(dir).WithEnv("DOCKER_BUILDKIT=" + string(builder)).OK(t)
			logs := user.Command("compose", "logs").In(dir).OK(t) // up can end before it prints a container's last line
			if strings.Count(logs, "| "+user.Name) != 2 || strings.Contains(out+logs, "dockgate.invalid") {
				t.Errorf("want both services to print the user's own file:\n%s\n%s", out, logs)
			}
			user.Command("compose", "down", "--rmi", "local").In(dir).OK(t)
		}
	})
}

func TestBuildsThatOverlapOnOneTagBothStay(t *testing.T) {
	t.Parallel()
	eachBuilder(t, func(t *testing.T, gate *testbed.Gateway, builder dockerBuilder) {
		user, file := buildUser(t, gate), filepath.Join(t.TempDir(), "id")
		gate.Run(t, "grant", user.Name, "use", "privileges", "remote-fetch")
		var asked atomic.Bool
		answer := make(chan struct{})
		host := inFrontOf(t, testbed.NewRegistry(t, nil), func(r *http.Request) {
			asked.Store(true)
			select {
			case <-answer:
			case <-r.Context().Done():
			}
		})
		slow := builder.build(t, user, markedImage+"ADD http://"+host+"/v2/ /fetched", "-t", "app").Start(t)
		slow.Until(t, "fetch its file", asked.Load)
		builder.build(t, user, markedImage, "-t", "app", "--iidfile", file).OK(t)
		close(answer)
		if result := slow.Wait(t); result.Code != 0 {
			t.Fatal(result)
		}
		wantBuilt(t, "the image that lost the tag", builtFile(t, user, readBuilt(t, file), "/mark"), user.Name)
	})
}
