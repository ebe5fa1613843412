package integration

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"

	"dockgate/integration/testbed"
)

var containerdGateway testbed.Shared[testbed.Gateway]

// onBothStores runs test on the shared gateway. Engine 28 runs it on the containerd image store too, which 29 has by default.
func onBothStores(t *testing.T, test func(t *testing.T, gate *testbed.Gateway, containerd bool)) {
	t.Parallel()
	t.Run("default", func(t *testing.T) {
		t.Parallel()
		gate := testbed.SharedGateway(t)
		test(t, gate, gate.Engine.ContainerdStore())
	})
	if testbed.EngineVersion() != "28" {
		return
	}
	t.Run("containerd", func(t *testing.T) {
		t.Parallel()
		test(t, containerdGateway.Get(t, func(t testing.TB) *testbed.Gateway {
			return testbed.NewGateway(t, testbed.GatewayOptions{Engine: testbed.NewEngine(t, testbed.EngineOptions{ContainerdStore: true})})
		}), true)
	})
}

func tarOf(t testing.TB, namesAndTexts ...string) string {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for i := 0; i < len(namesAndTexts); i += 2 {
		testbed.Check(t, out.WriteHeader(&tar.Header{Name: namesAndTexts[i], Size: int64(len(namesAndTexts[i+1])), Mode: 0o755}))
		_, err := io.WriteString(out, namesAndTexts[i+1])
		testbed.Check(t, err)
	}
	testbed.Check(t, out.Close())
	return archive.String()
}

// imageArchive holds an image that prints mark. Equal marks give equal IDs.
func imageArchive(t testing.TB, mark string, tags ...string) string {
	busybox, err := os.ReadFile("/bin/busybox")
	testbed.Check(t, err)
	layer := tarOf(t, "busybox", string(busybox), "mark", mark)
	created := time.Unix(1e9+int64(mark[len(mark)-1]), 0).UTC().Format(time.RFC3339)
	config := fmt.Sprintf(`{"os":"linux","architecture":%q,"created":%q,"config":{"Cmd":["/busybox","cat","/mark"],"Labels":{"mark":%q}},"history":[{"created":%[2]q}],"rootfs":{"type":"layers","diff_ids":[%[4]q]}}`,
		runtime.GOARCH, created, mark, digest.FromString(layer))
	names, _ := json.Marshal(tags)
	return tarOf(t, "layer.tar", layer, "config.json", config, "manifest.json", `[{"Config":"config.json","Layers":["layer.tar"],"RepoTags":`+string(names)+`}]`)
}

// loadImage returns the image's ID.
func loadImage(t testing.TB, c *testbed.Client, mark string, tags ...string) string {
	t.Helper()
	said := c.Command("load", "--quiet").WithStdin(imageArchive(t, mark, tags...)).OK(t)
	if len(tags) == 0 {
		return strings.TrimPrefix(said, "Loaded image ID: ")
	}
	if !strings.Contains(said, "Loaded image: "+tags[0]) {
		t.Errorf("load said %q", said)
	}
	return imageID(t, c, tags[0])
}

func imageID(t testing.TB, c *testbed.Client, name string) string {
	t.Helper()
	return c.Docker(t, "image", "inspect", "-f", "{{.Id}}", name)
}

func markOf(t testing.TB, c *testbed.Client, image string) string {
	t.Helper()
	return c.Docker(t, "run", "--rm", "--network", "none", "--pull", "never", image)
}

// listImages asks again if the containerd store fails the list because another test is removing an image.
func listImages(t testing.TB, c *testbed.Client, flags ...string) string {
	t.Helper()
	var result testbed.Result
	testbed.Eventually(t, "a list of images", func() bool {
		result = c.Try(t, append([]string{"images"}, flags...)...)
		return c.Name != "" || result.Code == 0 || !strings.Contains(result.Stderr, "not found") // the gateway does so for its users
	})
	if result.Code != 0 {
		t.Fatal(result)
	}
	return strings.TrimSpace(result.Stdout)
}

func tagsOf(t testing.TB, c *testbed.Client, flags ...string) string {
	t.Helper()
	if testbed.EngineVersion() == "29" { // whose CLI otherwise hides images without a tag
		flags = append(flags, "--all")
	}
	return listImages(t, c, append([]string{"--format", "{{.Repository}}:{{.Tag}}"}, flags...)...)
}

// namesOf is every tag and digest of one image.
func namesOf(t testing.TB, c *testbed.Client, image string) string {
	t.Helper()
	names := c.Docker(t, "image", "inspect", "-f", `{{range .RepoTags}}{{.}} {{end}}{{range .RepoDigests}}{{.}} {{end}}`, image)
	return strings.Join(slices.Compact(slices.Sorted(strings.FieldsSeq(names))), " ")
}

func wantAbsent(t testing.TB, what, output string, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if at := strings.Index(output, secret); at >= 0 {
			t.Errorf("%s shows %q:\n%s", what, secret, output[max(at-200, 0):min(at+200, len(output))])
		}
	}
}

func TestCoreEachNamespaceHasImagesOfItsOwn(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, containerd bool) {
		raw, alice, bob, app := gate.Engine.Raw(t), newTenant(t, gate, "alice"), newTenant(t, gate, "bob"), testbed.Name("app")+":1"
		hosts, first := loadImage(t, raw, "host"+app, app), loadImage(t, alice.Client, alice.Name, app)
		loadImage(t, bob.Client, bob.Name, app)
		wantLines(t, "alice runs", markOf(t, alice.Client, app), alice.Name)
		wantLines(t, "bob runs", markOf(t, bob.Client, app), bob.Name)

		alice.Docker(t, "run", "--name", "work", "--network", "none", app, "/busybox", "touch", "/made")
		wantLines(t, "ps", alice.Docker(t, "ps", "-a", "--filter", "ancestor="+app, "--format", "{{.Image}}"), app)
		second := alice.Docker(t, "commit", "work", app)
		wantLines(t, "dangling", alice.Docker(t, "images", "-q", "--no-trunc", "--filter", "dangling=true"), first)
		wantLines(t, "history", alice.Docker(t, "history", "-q", "--no-trunc", app), second, first)
		nameless := alice.Docker(t, "commit", "work")
		imported := alice.Command("import", "-").WithStdin(tarOf(t, "file", "text")).OK(t)
		alice.Command("import", "-", "Odd.Example:5000/files").WithStdin(tarOf(t, "file", "other")).OK(t)
		alice.Docker(t, "tag", second[7:19], "copy")
		if containerd { // GitLab Runner names an image by the first digest that an inspect shows
			for _, repository := range []string{"copy", strings.TrimSuffix(app, ":1")} {
				wantLines(t, "by its digest", imageID(t, alice.Client, repository+"@"+second), second)
			}
			alice.Refused(t, "No such image", "image", "inspect", "other@"+second)
			bob.Refused(t, "No such image", "image", "inspect", "copy@"+second)
		}
		wantLines(t, "images", tagsOf(t, alice.Client), app, "copy:latest", "Odd.Example:5000/files:latest", testbed.Image, "<none>:<none>", "<none>:<none>", "<none>:<none>")
		wantLines(t, "info", alice.Docker(t, "info", "-f", "{{.Images}}"), "6")
		wantLines(t, "df", alice.Docker(t, "system", "df", "--format", `{{if eq .Type "Images"}}{{.TotalCount}},{{.Active}}{{end}}`), "6,1")
		wantAbsent(t, "inspect", alice.Docker(t, "inspect", "work", app, first, testbed.Image), "dockgate.invalid", bob.Name)

		alice.Refused(t, "must be forced", "rmi", first)
		alice.Refused(t, "belongs to the host", "rmi", testbed.Image)
		alice.Refused(t, "reserved", "tag", app, "dockgate.invalid/"+bob.Name+"/docker.io/library/"+app)
		if pruned := alice.Docker(t, "image", "prune", "-f"); !strings.Contains(pruned, nameless) || !strings.Contains(pruned, imported) || strings.Contains(pruned, first) {
			t.Errorf("prune said:\n%s", pruned)
		}
		raw.Refused(t, "No such image", "image", "inspect", imported)
		alice.Docker(t, "system", "prune", "-af")
		wantLines(t, "after the prune", tagsOf(t, alice.Client), testbed.Image)
		wantAbsent(t, "the host", tagsOf(t, raw), alice.Name)
		wantLines(t, "the host's tag", imageID(t, raw, app), hosts)

		wantLines(t, "clean", gate.Run(t, "namespace", "clean", bob.Name, "--yes"), "removed", "images/"+app)
		wantAbsent(t, "the host", tagsOf(t, raw), bob.Name)
	})
}

func TestCoreSavedImagesLoadAnywhereUnderPlainTags(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		raw, alice, bob, app := gate.Engine.Raw(t), newTenant(t, gate, "alice"), newTenant(t, gate, "bob"), testbed.Name("app")
		id, nameless := loadImage(t, alice.Client, alice.Name, app+":1", app+":2", "other:1"), loadImage(t, alice.Client, "nameless"+app)
		loadImage(t, bob.Client, alice.Name, "bobsecret:1")
		file := filepath.Join(t.TempDir(), "saved.tar")
		alice.Docker(t, "save", "-o", file, app, nameless, testbed.Image)
		saved, err := os.ReadFile(file)
		testbed.Check(t, err)
		if bytes.Contains(saved, []byte("dockgate.invalid")) || bytes.Contains(saved, []byte("bobsecret")) || bytes.Contains(saved, []byte("other:1")) {
			t.Error("the archive holds a name that was not saved")
		}
		said := strings.Fields("Loaded image: " + app + ":1 Loaded image: " + app + ":2 Loaded image: busybox:latest Loaded image ID: " + nameless)
		testbed.Command("gzip", "-1k", file).OK(t)
		wantLines(t, "bob loads", bob.Docker(t, "load", "-q", "-i", file+".gz"), said...)
		wantLines(t, "bob runs", markOf(t, bob.Client, nameless), "nameless"+app)
		raw.Refused(t, "No such image", "image", "inspect", app+":1")
		raw.Docker(t, "load", "-i", file)
		wantLines(t, "the host's", imageID(t, raw, app+":2"), id)
	})
}

func TestLoadNeedsTheLayersThatItClaims(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
		loadImage(t, alice.Client, alice.Name, "private:1")
		config := `{"os":"linux","rootfs":{"type":"layers","diff_ids":` + alice.Docker(t, "inspect", "-f", "{{json .RootFS.Layers}}", "private:1") + `}}`
		manifest := `[{"Config":"c","Layers":["l"],"RepoTags":["stolen:1"]}]`
		bob.Command("load").WithStdin(tarOf(t, "l", tarOf(t), "c", config, "manifest.json", manifest)).Fails(t, "does not have the hash")
		bob.Command("load").WithStdin(tarOf(t, "manifest.json", "[]", "./manifest.json", manifest)).Fails(t, "could replace")
		bob.Command("load").WithStdin(imageArchive(t, bob.Name, "dockgate.invalid/"+alice.Name+"/docker.io/library/private:1")).Fails(t, "reserved")
		wantLines(t, "bob has", tagsOf(t, bob.Client), testbed.Image)
		wantLines(t, "alice runs", markOf(t, alice.Client, "private:1"), alice.Name)
	})
}

func TestCoreRemovalLeavesWhatOthersHave(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		raw, alice, bob := gate.Engine.Raw(t), newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
		id := loadImage(t, raw, alice.Name)
		loadImage(t, alice.Client, alice.Name, "alices:1")
		loadImage(t, bob.Client, alice.Name, "bobs:1")
		bobs := bob.Docker(t, "create", "--network", "none", "bobs:1")
		shown := alice.Docker(t, "system", "df", "-v") + alice.Do(t, "GET", "/images/json?manifests=1&shared-size=1", "").Body +
			alice.Do(t, "GET", "/images/"+id+"/json?manifests=1", "").Body + alice.Do(t, "GET", "/images/"+id+"/history", "").Body
		wantAbsent(t, "alice's view", shown, "bobs", bobs, "dockgate.invalid", `"Containers":1`)
		wantLines(t, "rmi", alice.Docker(t, "rmi", id), "Untagged:", "alices:1", "Deleted:", id)
		alice.Refused(t, "No such image", "image", "inspect", id)
		bob.Refused(t, "container "+bobs[:12]+" is using", "rmi", "bobs:1")
		bob.Docker(t, "rm", bobs)
		bob.Docker(t, "rmi", "bobs:1")
		wantLines(t, "the host's untagged image", namesOf(t, raw, id))

		id = loadImage(t, alice.Client, bob.Name, "used:1")
		hosts := raw.Docker(t, "create", "--network", "none", id)
		wantLines(t, "rmi", alice.Docker(t, "rmi", "used:1"), "Untagged:", "used:1", "Deleted:", id)
		wantLines(t, "the image of the host's container", namesOf(t, raw, id))
		wantLines(t, "that container", raw.Docker(t, "start", "-a", hosts), bob.Name)
	})
}

func TestImageMountsUsePlainNames(t *testing.T) {
	if testbed.EngineVersion() < "28" {
		t.Skip("image mounts came with Engine 28")
	}
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		alice := newTenant(t, gate, "alice")
		loadImage(t, alice.Client, alice.Name, "data:1")
		wantLines(t, "run", alice.Docker(t, "run", "--name", "reader", "--network", "none", "--mount", "type=image,source=data:1,target=/d", testbed.Image, "cat", "/d/mark"), alice.Name)
		wantLines(t, "inspect", alice.Docker(t, "inspect", "-f", "{{(index .HostConfig.Mounts 0).Source}} {{(index .Mounts 0).Name}}", "reader"), "data:1", "data:1")
		alice.Refused(t, "is using its referenced image", "rmi", "data:1")
	})
}

func TestImageEventsAreTheNamespacesOwn(t *testing.T) {
	onBothStores(t, func(t *testing.T, _ *testbed.Gateway, containerd bool) {
		// The daemon replays only its last 256 events, which on a shared one are other tests'.
		gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: testbed.NewEngine(t, testbed.EngineOptions{ContainerdStore: containerd})})
		alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
		reply, err := alice.HTTP.Get(alice.URL("/events"))
		testbed.Check(t, err)
		defer reply.Body.Close()
		since := time.Now().Format(time.RFC3339Nano)
		loadImage(t, bob.Client, alice.Name, "bobs:1")
		bob.Docker(t, "tag", "bobs:1", "bobs:2")
		id := loadImage(t, alice.Client, alice.Name, "app:1")
		alice.Docker(t, "tag", "app:1", "app:2")
		bob.Docker(t, "rmi", "bobs:1", "bobs:2")
		alice.Docker(t, "rmi", "app:1", "app:2")
		want := fmt.Sprintf("load=%s tag=app:2 untag=%[1]s untag=%[1]s delete=%[1]s", id)

		replayed := alice.Docker(t, "events", "--since", since, "--until", time.Now().Format(time.RFC3339Nano), "--format", "{{.Action}}={{.Actor.Attributes.name}}")
		var live []string
		for stream := json.NewDecoder(reply.Body); len(live) < 5; {
			var event struct {
				Action string
				Actor  struct{ Attributes struct{ Name string } }
			}
			testbed.Check(t, stream.Decode(&event))
			live = append(live, event.Action+"="+event.Actor.Attributes.Name)
		}
		wantLines(t, "live", strings.Join(live, " "), strings.Fields(want)...)
		// The daemon remembers only its last events, and other tests make many.
		if got := strings.Join(strings.Fields(replayed), " "); got != want && got != strings.Replace(want, " tag=app:2", "", 1) {
			t.Errorf("replayed %s\nwant     %s", got, want)
		}
	})
}

func TestCoreDockerPyManagesImages(t *testing.T) {
	t.Parallel()
	alice := newTenant(t, testbed.SharedGateway(t), "alice")
	got := alice.Python(`
import sys
image = client.images.load(sys.stdin.buffer.read())[0]
image.tag("team/app", "2")
saved = b"".join(client.images.get("team/app:2").save(named="team/app:2"))
client.images.remove("team/app:2")
client.images.load(saved)
box = client.containers.run(image.id, detach=True, network_mode="none")
box.wait()  # Engine 20.10 can drop the last line for a client that is following the log at the exit.
print(box.logs().decode())
box.remove()
print(*[tag for found in client.images.list("team/*") for tag in found.tags])
client.images.remove(image.short_id, force=True)
try:
    client.images.get("app:1")
except docker.errors.ImageNotFound:
    print("gone")
`).WithStdin(imageArchive(t, alice.Name, "app:1")).OK(t)
	wantLines(t, "docker-py", got, alice.Name, "app:1", "team/app:2", "gone")
}
