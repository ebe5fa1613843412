package integration

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
	"dockgate/proxy/connectwire"
	"dockgate/proxy/usage"
)

func usageOf(t *testing.T, user *testbed.Client) usage.Namespace {
	t.Helper()
	var list []usage.Namespace
	testbed.Check(t, json.Unmarshal([]byte(dockgateAs(t, user, "usage", "--remote", "-o", "json").OK(t)), &list))
	if len(list) != 1 {
		t.Fatalf("%s sees the use of %d namespaces", user.Name, len(list))
	}
	return list[0]
}

// fill is a shell command that writes a file which does not compress.
func fill(file string, mebibytes int) string {
	return fmt.Sprintf("dd if=/dev/urandom of=%s bs=1M count=%d 2>/dev/null", file, mebibytes)
}

// inData runs a command with the volume "data".
func inData(command ...string) []string {
	return append(strings.Fields("run --rm --network none -v data:/data "+testbed.Image), command...)
}

func TestCoreDiskQuotaRefusesAdditionsAndNoRemoval(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, _ := tenantWithQuota(t, gate, "{quota: {disk: 10Mi}}")
	id := alice.Docker(t, "create", "--name", "idle", "--network", "none", testbed.Image, "true")
	alice.Docker(t, runWith("-v data:/data", fill("/data/big", 12))...)
	testbed.Eventually(t, "the background to measure the volume", func() bool {
		return alice.Do(t, "POST", "/images/create?fromSrc=-&repo=empty", "no archive").Status == http.StatusForbidden
	})

	const over = `quota.disk is 10MiB; the largest items are volume "data" (12`
	alice.Refused(t, over, "create", "--name", "refused", testbed.Image)
	alice.Refused(t, over, "run", "-d", "--rm", "--name", "refused", testbed.Image)
	alice.Refused(t, over, "volume", "create", "refused")
	alice.Refused(t, over, "commit", "idle", "refused")
	alice.Refused(t, over, "cp", testbed.Files(t, map[string]string{"file": "text"}), "idle:/")
	gate.Engine.NeverSaw(t, "POST", alice.prefix+"refused")
	gate.Engine.NeverSaw(t, "PUT", id)
	alice.Docker(t, "volume", "create", "data")
	alice.Docker(t, "start", "--attach", "idle")
	alice.Docker(t, "container", "prune", "--force")
	alice.Docker(t, "builder", "prune", "--force")

	alice.Refused(t, over, runWith("-v data:/data", "echo new >/data/big")...)
	wrote := alice.Command(inData("find", "/data/big", "-exec", "cp", "{}", "/data/copy", ";")...).Run(t)
	if copied := alice.Docker(t, inData("find", "/data", "-type", "f", "-size", "+0")...); copied != "/data/big" || !strings.Contains(wrote.Output(), over) {
		t.Errorf("a container wrote over the limit, or was not told why it cannot: %v, which left %q", wrote, copied)
	}
	alice.Docker(t, "run", "--rm", "--network", "none", "-v", "data:/data", "--entrypoint", "rm", testbed.Image, "/data/big")
	alice.Docker(t, runWith("-v data:/data", fill("/data/more", 1))...)
}

func TestDiskUseCountsEachKind(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	if gate.Engine.Version < "24" {
		t.Skip("this engine does not say whose a cache mount is")
	}
	alice, team := tenantWithQuota(t, gate, "{quota: {disk: 1Gi}}")
	bob, _ := tenantWithQuota(t, gate, "{}")
	build := func(user tenant, tag, steps string) *testbed.Cmd {
		return user.Command("buildx", "build", "--network", "none", "--tag", tag,
			testbed.Files(t, map[string]string{"Dockerfile": "FROM " + testbed.Image + "\n" + steps}))
	}
	const cache = "RUN --mount=type=cache,target=/cache "
	base := "RUN " + fill("/base", 6) + "\n"
	build(alice, "one", base).OK(t)
	build(alice, "two", base+cache+fill("/cache/file", 4)).OK(t)
	build(bob, "one", cache+fill("/cache/file", 2)).OK(t)
	alice.Docker(t, "run", "--name", "job", "--network", "none", "-v", "data:/data", testbed.Image, "sh", "-c",
		fill("/data/file", 5)+"; ln /data/file /data/same; ln -s / /data/root; "+fill("/file", 3))
	alice.Docker(t, "run", "-d", "--name", "talker", "--network", "none", testbed.Image, "sh", "-c", "yes $(seq -s '' 400) | head -c 2097152")
	alice.Docker(t, "wait", "talker")

	used := usageOf(t, alice.Client)
	var got []string
	for _, item := range used.Largest[1:] {
		got = append(got, fmt.Sprint(item.Kind, " ", item.Name, " ", item.Bytes>>20))
	}
	if want := []string{"volume data 5", "cache mount /cache 4", "container job 3", "logs talker 2"}; !slices.Equal(got, want) {
		t.Errorf("after the image come %q, want %q", got, want)
	}
	if images := int64(used.Used[usage.Disk]) - 14<<20; images < 6<<20 || images > used.Largest[0].Bytes+1<<20 {
		t.Errorf("two images on one base do not count as about one: %+v", used)
	}
	dockgateAs(t, bob.Client, "usage", "--remote", "--namespace", team).Fails(t, "forbidden")

	gate.WritePolicy(t, team+".yaml", "kind: Namespace\nmetadata: {name: "+team+"}\nspec: {quota: {disk: 6Mi}}\n")
	build(alice, "three", "RUN true").Fails(t, `cache mount "/cache" (4`)
	alice.Docker(t, "builder", "prune", "--force", "--filter", "until=1h")
	isCache := func(item usage.Item) bool { return item.Kind == "cache mount" }
	if !slices.ContainsFunc(usageOf(t, alice.Client).Largest, isCache) {
		t.Error("a prune of old records took a new cache mount")
	}
	alice.Docker(t, "builder", "prune", "--force")
	if slices.ContainsFunc(usageOf(t, alice.Client).Largest, isCache) || !slices.ContainsFunc(usageOf(t, bob.Client).Largest, isCache) {
		t.Error("a prune did not take just the namespace's own cache mount")
	}
	if reply := bob.Do(t, "POST", "/build/prune", ""); reply.Status != http.StatusOK || slices.ContainsFunc(usageOf(t, bob.Client).Largest, isCache) {
		t.Errorf("the API's prune left the cache mount: %v", reply)
	}
	alice.Docker(t, "rm", "job", "talker")
	alice.Docker(t, "rmi", "one", "two")
	alice.Docker(t, "create", testbed.Image)
}

// writer adds at most 20 MiB a second to a file, up to a size that no test waits for.
func writer(file string) string {
	return "for i in $(seq 150); do head -c 4194304 /dev/zero >>" + file + "; sleep 0.2; done; sleep 600"
}

func TestANamespaceThatKeepsWritingIsStopped(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, team := tenantWithQuota(t, gate, "{quota: {disk: 10Mi}}")
	t.Cleanup(func() { gate.Run(t, "namespace", "clean", team, "--yes") })
	alice.Docker(t, "run", "-d", "--name", "scratch", "--rm", "--network", "none", testbed.Image, "sleep", "600")
	alice.Docker(t, "run", "-d", "--name", "hog", "--restart", "always", "--network", "none", "-v", "data:/data", testbed.Image, "sh", "-c", writer("/data/big"))
	testbed.Eventually(t, "the stop to be audited", func() bool {
		return slices.ContainsFunc(strings.Split(gate.Stdout(), "\n"), func(event string) bool {
			return strings.Contains(event, `"system:disk-quota"`) && strings.Contains(event, team)
		})
	})
	wantLines(t, "states", alice.Docker(t, "inspect", "-f", "{{.State.Status}}", "hog", "scratch"), "exited", "paused")
	alice.Refused(t, "as it kept writing", "start", "hog")
	alice.Refused(t, "as it kept writing", "unpause", "scratch")
	if report := dockgateAs(t, alice.Client, "usage", "--remote").OK(t); !strings.Contains(report, "(hog, scratch), as it kept writing") {
		t.Errorf("the user is not told why:\n%s", report)
	}
	alice.Docker(t, inData("rm", "/data/big")...)
	alice.Docker(t, "unpause", "scratch")
}

// trickle is an endless file of zeros, at about 20 MiB a second.
type trickle struct{}

func (trickle) Read(p []byte) (int, error) {
	time.Sleep(time.Duration(len(p)) * time.Second / (20 << 20))
	clear(p)
	return len(p), nil
}

func TestAnUploadFarPastTheDiskQuotaIsEnded(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, team := tenantWithQuota(t, gate, "{quota: {disk: 10Mi}}")
	t.Cleanup(func() { gate.Run(t, "namespace", "clean", team, "--yes") })
	offerPaths(t, alice, "/project").fill(t, gate, testbed.Files(t, nil))
	gate.Engine.Raw(t).Docker(t, runWith("-v "+mirrorsOf(t, gate, alice)[0]+":/m", fill("/m/file", 1))...)
	if largest := usageOf(t, alice.Client).Largest; len(largest) != 1 || largest[0].Kind != "mirror" || largest[0].Bytes>>20 != 1 {
		t.Errorf("the mirror counts as %v", largest)
	}

	alice.Docker(t, "create", "--name", "box", "--network", "none", "-v", "data:/data", testbed.Image)
	var header bytes.Buffer
	const size = 600 << 20
	testbed.Check(t, tar.NewWriter(&header).WriteHeader(&tar.Header{Name: "big", Mode: 0o644, Size: size}))
	upload, err := http.NewRequestWithContext(t.Context(), "PUT", alice.URL("/containers/box/archive?path=/data"),
		io.MultiReader(&header, io.LimitReader(trickle{}, size)))
	testbed.Check(t, err)
	if reply, err := alice.HTTP.Do(upload); err == nil { // the connection may close before its answer is read
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusForbidden {
			t.Errorf("the upload ended with %s", reply.Status)
		}
	}
	var used usage.Namespace
	testbed.Eventually(t, "the stop to be recorded", func() bool {
		used = usageOf(t, alice.Client)
		return used.Stopped != nil
	})
	if used.Used[usage.Disk] >= size {
		t.Errorf("all of the upload arrived: %+v", used)
	}
	if _, err := connectwire.OpenMirror(alice.Dial(t), ownMachine); err == nil || !strings.Contains(err.Error(), "synchronized again") {
		t.Errorf("a mirror's stream after the stop: %v", err)
	}
}

func TestWithoutAQuotaNoNamespaceFillsTheDisk(t *testing.T) {
	t.Parallel()
	data := testbed.Files(t, nil)
	testbed.Command("mount", "-t", "tmpfs", "-o", "size=1g", "small", data).OK(t)
	t.Cleanup(func() { testbed.Command("umount", "--lazy", data).OK(t) })
	engine := testbed.NewEngine(t, testbed.EngineOptions{Flags: []string{"--data-root", data}})
	metrics := "127.0.0.1:" + testbed.Port()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine, Env: []string{"DOCKGATE_METRICS_LISTEN=" + metrics}})
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	bob.Docker(t, "run", "-d", "--name", "small", "--stop-timeout", "0", "--network", "none", testbed.Image, "sleep", "600")
	share := int64(usageOf(t, alice.Client).Limits[usage.Disk])
	alice.Docker(t, "run", "-d", "--name", "hog", "--restart", "always", "--network", "none", "-v", "data:/data", testbed.Image, "sh", "-c",
		fmt.Sprintf("test -f /data/start && exec sleep 600; fallocate -l %d /data/start; %s", share, strings.Replace(writer("/data/big"), "4194304", "2097152", 1)))
	testbed.Eventually(t, "the writer to be stopped", func() bool { return strings.Contains(gate.Log(), "stopped a namespace") })
	alice.Refused(t, "its share of the host's disk is", "create", testbed.Image)
	alice.Refused(t, "as it kept writing", "start", "hog")
	bob.Docker(t, "exec", "small", "sh", "-c", fill("/file", 5))
	bob.Docker(t, "volume", "create", "data")

	if used := usageOf(t, bob.Client); used.Used[usage.Pids] < 1 || used.Used[usage.Memory] == 0 || used.Limits[usage.Memory] == 0 {
		t.Errorf("a running container does not show: %+v", used)
	}
	for _, list := range []string{gate.Run(t, "namespace", "list"), dockgateAs(t, gate.Admin(t), "usage", "--remote").OK(t)} {
		if !strings.Contains(list, "\n"+bob.Name+" ") || !strings.Contains(list, fmt.Sprintf("The namespace %q was stopped", alice.Name)) {
			t.Errorf("an administrator sees:\n%s", list)
		}
	}
	testbed.Eventually(t, "the metrics to show the use", func() bool {
		reply, err := http.Get("http://" + metrics + "/metrics")
		testbed.Check(t, err)
		defer reply.Body.Close()
		page, err := io.ReadAll(reply.Body)
		testbed.Check(t, err)
		return strings.Contains(string(page), `dockgate_namespace_used{namespace="`+bob.Name+`",resource="volumes"} 1`) &&
			strings.Contains(string(page), `dockgate_namespace_limit{namespace="`+alice.Name+`",resource="disk"}`)
	})

	// The daemon's own restart does not lift the stop, though the container writes no more.
	engine.Stop(t)
	engine.Start(t)
	testbed.Eventually(t, "the writer to be stopped again", func() bool { return strings.Contains(gate.Log(), "the daemon restarted them") })
	wantLines(t, "its state", alice.Docker(t, "inspect", "-f", "{{.State.Status}}", "hog"), "exited")
	bob.Docker(t, "start", "small")

	// Build cache has no owner, and neither has what a running build writes. The disk is low at 51 MiB, and nearly full at 20.
	alice.Docker(t, inData("rm", "/data/big", "/data/start")...)
	leaving := func(mebibytes int, file string) string {
		return fmt.Sprintf("fallocate -l $(($(stat -f -c '%%a*%%S' /) - %d*1024*1024)) %s", mebibytes, file)
	}
	build := func(command string) *testbed.Cmd {
		return bob.Command("buildx", "build", "--network", "none", "--output", "type=cacheonly",
			testbed.Files(t, map[string]string{"Dockerfile": "FROM " + testbed.Image + "\nRUN " + command}))
	}
	build(leaving(100, "/big")).OK(t)
	alice.Docker(t, inData("sh", "-c", leaving(10, "/data/more"))...)
	usageOf(t, alice.Client)
	alice.Docker(t, "create", testbed.Image)
	// The same for the stages that the classic builder leaves.
	raw := engine.Raw(t)
	unfinished := testbed.Files(t, map[string]string{"Dockerfile": "FROM " + testbed.Image + "\nRUN " + fill("/stage", 1) + "\nRUN false"})
	bob.Command("build", "--network", "none", unfinished).WithEnv("DOCKER_BUILDKIT=0").Fails(t, "non-zero code")
	stage := raw.Docker(t, "images", "--quiet", "--filter", "dangling=true")
	raw.Docker(t, "image", "inspect", stage)
	raw.Docker(t, runWith("-v hosts:/data", leaving(35, "/data/big"))...)
	testbed.Eventually(t, "the stage to be deleted", func() bool {
		return raw.Do(t, "GET", "/images/"+stage+"/json", "").Status == http.StatusNotFound
	})
	raw.Docker(t, "volume", "rm", "hosts")
	usageOf(t, bob.Client)

	build(leaving(35, "/big")+" && sleep 600").Fails(t, "disk filled up while it ran")
	engine.NeverSaw(t, "/system/df")
}

func TestACreateUnderAQuotaListsNothing(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, team := tenantWithQuota(t, gate, "{quota: {containers: 12}}")
	create := func() testbed.Reply {
		return alice.Do(t, "POST", "/containers/create", `{"Image":"busybox","HostConfig":{"NetworkMode":"none"}}`)
	}
	var last string
	for range 12 {
		last = idOf(t, create())
	}
	if lists := gate.Engine.Saw("GET", "/containers/json", team); len(lists) > 4 { // a slow machine counts again in the background
		t.Errorf("12 creates took these lists: %q", lists)
	}
	if reply := create(); reply.Status != http.StatusForbidden {
		t.Errorf("one too many: %v", reply)
	}
	gate.Engine.Raw(t).Docker(t, "rm", last)
	idOf(t, create())
}

func TestComposeRecreatesAtTheLimitOfContainers(t *testing.T) {
	t.Parallel()
	alice, _ := tenantWithQuota(t, testbed.SharedGateway(t), "{quota: {containers: 2}}")
	service := "{image: '" + testbed.Image + "', command: sleep 600, network_mode: none, stop_signal: SIGKILL}"
	project := testbed.Files(t, map[string]string{"compose.yaml": "services: {web: " + service + ", db: " + service + "}"})
	up := []string{"compose", "--project-directory", project, "up", "--detach", "--force-recreate"}
	alice.Docker(t, up...)
	before := alice.Docker(t, "ps", "-q", "-n", "1")
	alice.Docker(t, up...)
	after := strings.Fields(alice.Docker(t, "ps", "-aq"))
	if len(after) != 2 || slices.Contains(after, before) {
		t.Fatalf("%s was not replaced: %q", before, after)
	}
	const over = "containers: requested 1, used 2, limit 2"
	alice.Refused(t, over, "create", "--name", before+"_gone", testbed.Image)
	replacement := alice.Docker(t, "create", "--name", after[0]+"_once", testbed.Image)
	alice.Refused(t, over, "create", "--name", after[0]+"_twice", testbed.Image)
	alice.Refused(t, over, "create", "--name", replacement[:12]+"_chain", testbed.Image)
}

func TestASandboxCountsAgainstItsNamespace(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, team := tenantWithQuota(t, gate, "{quota: {containers: 1, volumes: 1}}")
	for _, stored := range []string{"ns-" + team + ".job__", "ns-" + team + "-other__"} {
		gate.Engine.Raw(t).Docker(t, "run", "--name", stored+"box", "--network", "none", "-v", stored+"data:/data", testbed.Image, "sh", "-c", fill("/data/file", 1))
	}
	alice.Refused(t, "containers: requested 1, used 1, limit 1", "create", testbed.Image)
	alice.Refused(t, "volumes: requested 1, used 1, limit 1", "volume", "create", "data")
	if used := usageOf(t, alice.Client); int64(used.Used[usage.Disk])>>20 != 1 || used.Largest[0].Name != team+".job/data" {
		t.Errorf("the use is %+v", used)
	}
}
