package integration

import (
	"archive/tar"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
)

func postContext(t *testing.T, user *testbed.Client, query, archive string) testbed.Reply {
	t.Helper()
	return user.Do(t, "POST", "/build?"+query, archive, "Content-Type: application/x-tar")
}

func TestCoreClassicBuildsMatchTheSocket(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	// On a busy machine, the output of a step that ends at once can be lost.
	const dockerfile = "\ufeff# comment\r\nARG NAME=busy\r\nFROM ${NAME}box AS Base\r\nARG FILE=a b\r\nADD --chown=1:1 ${FILE}.txt \\\r\n  /added\r\nCOPY . /context\r\nFROM base AS last\r\nRUN ls -A /context /added; sleep 0.5; exit 3\r\nFROM missing"
	ids := regexp.MustCompile(`[0-9a-f]{12}|.*(Using cache|Sending build|Remov\w+ intermediate).*\n`)
	for _, files := range []map[string]string{{}, {".dockerignore": "Dockerfile\n.dockerignore"}} {
		files["Dockerfile"], files["a.txt"] = dockerfile, "a"
		dir := testbed.Files(t, files)
		output := func(c *testbed.Client) string {
			result := c.Command("build", "--no-cache", "--target", "last", "--force-rm", "--network", "none", dir).WithEnv("DOCKER_BUILDKIT=0").Fails(t, "non-zero code: 3")
			return ids.ReplaceAllString(result.Output(), "") + strconv.Itoa(result.Code)
		}
		wantBuilt(t, "the output", output(buildUser(t, gate)), output(gate.Engine.Raw(t)))
	}
}

func TestCoreClassicBuildsFromTheSDK(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user, dir := buildUser(t, gate), testbed.Files(t, map[string]string{"Dockerfile": markedImage, "mark": "python"})
	got := user.Python(`
import sys
image, _ = client.images.build(path=sys.argv[1], tag="app", gzip=True)
again, log = client.images.build(path=sys.argv[1], cache_from=["app", "missing"])
print(image.tags, again.id == image.id, any("Using cache" in line.get("stream", "") for line in log))`, dir).OK(t)
	wantBuilt(t, "docker-py", got, "['app:latest'] True True")
}

func TestCoreClassicBuildsTakeAnyArchive(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user, raw, secret := buildUser(t, gate), gate.Engine.Raw(t), testbed.Name("secret")
	raw.Docker(t, "tag", testbed.Image, "gateway.test:1/"+secret)
	good, bad := "FROM busybox\nLABEL a=b", "FROM gateway.test:1/"+secret
	plain := contextArchive(t, map[string]string{"dockerfile": good})
	// Two archives without the end of the first make one with an entry twice.
	twice := func(first, second map[string]string) string {
		archive := contextArchive(t, first)
		return archive[:len(archive)-1024] + contextArchive(t, second)
	}
	builds := map[string]string{
		"links":             contextArchive(t, map[string]string{"Dockerfile": "->a/b", "a": "->/c", "c/b": good}),
		"the last of two":   twice(map[string]string{"Dockerfile": bad}, map[string]string{"./Dockerfile": good}),
		"through a link":    twice(map[string]string{"Dockerfile": good, "here": "->."}, map[string]string{"here/Dockerfile": bad, "here/.dockerfile.dockgate": bad}),
		"a name like bzip2": testbed.Command("/bin/gzip").WithStdin(contextArchive(t, map[string]string{"Dockerfile": good, "BZh": ""})).Run(t).Stdout,
	}
	for _, program := range []string{"gzip", "bzip2", "xz", "zstd"} {
		if path, err := exec.LookPath(program); err == nil {
			builds[program] = testbed.Command(path, "-c").WithStdin(plain).Run(t).Stdout
		}
	}
	for name, archive := range builds {
		if reply := postContext(t, user, "", archive); !strings.Contains(reply.Body, "Successfully built") || strings.Contains(reply.Body, secret) {
			t.Errorf("%s: %v", name, reply)
		}
	}

	tag := "t=" + testbed.Name("app")
	for want, archive := range map[string]string{
		"Cannot locate":      contextArchive(t, map[string]string{"a": ""}),
		"16 links":           contextArchive(t, map[string]string{"Dockerfile": "->Dockerfile"}),
		"cannot read":        plain[:520],
		"line 2":             contextArchive(t, map[string]string{"Dockerfile": "FROM busybox\nRUN <<END\n" + bad + "\nEND"}),
		"limit of 4096 KiB":  contextArchive(t, map[string]string{"Dockerfile": "ARG a=0123456789\n" + strings.Repeat("ARG a=$a$a$a\n", 40) + "FROM $a"}),
		"gateway.test:1/v2/": twice(map[string]string{"Dockerfile": good}, map[string]string{"Dockerfile": bad}), // asked of the registry, not read from the host
	} {
		if reply := postContext(t, user, tag, archive); reply.Status == http.StatusOK || !strings.Contains(reply.Body, want) {
			t.Errorf("want %q: %v", want, reply)
		}
	}
	if reply := postContext(t, user, tag+"&remote="+url.QueryEscape("http://gateway.test:1/a.tar"), ""); !strings.Contains(reply.Body, "unchecked-build") {
		t.Error(reply)
	}
	gate.Engine.NeverSaw(t, "/build", tag[2:])
}

func TestCoreClassicBuildsCheckTriggersAndVariables(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user, raw, name := buildUser(t, gate), gate.Engine.Raw(t), testbed.Name("tools")
	withClassic.build(t, raw, markedImage, "--no-cache", "-t", name).OK(t)
	withClassic.build(t, user, markedImage, "-t", name).OK(t)
	withClassic.build(t, user, "FROM busybox\nONBUILD COPY --from=busybox /bin/sh /lent\nONBUILD COPY --from="+name+" /mark /copied", "-t", "base").OK(t)

	withClassic.build(t, user, "FROM base").Fails(t, "would read the host's image")
	withClassic.build(t, user, "FROM busybox AS a\nONBUILD COPY --from="+name+" /mark /\nFROM a").Fails(t, "would read the host's image")
	withClassic.build(t, user, "FROM "+name+" AS "+name+"\nFROM base", "-t", "app").OK(t)
	wantBuilt(t, "a trigger that reads a stage", builtFile(t, user, "app", "/copied"), user.Name)

	withClassic.build(t, user, "FROM busybox AS a\nONBUILD ADD $URL /\nFROM a").Fails(t, "remote-fetch")
	withClassic.build(t, user, "FROM busybox\nENV URL=http://gateway.test:1/a\nADD $URL /").Fails(t, "use privileges remote-fetch")
}

func TestCoreClassicStepsRunInTheNamespace(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, bob := buildUser(t, gate), buildUser(t, gate)
	peer, label := alice.Sleeper(t), testbed.Name("step")
	address := alice.Docker(t, "inspect", "-f", "{{.NetworkSettings.Networks.bridge.IPAddress}}", peer)
	// One packet can cross while an old engine rewrites its firewall for another test's network.
	pings := "FROM busybox\nLABEL " + label + "=1\nRUN for i in 1 2 3; do ping -c 1 -W 1 " + address + " && sleep 0.4 || exit; done"
	withClassic.build(t, bob, pings, "--rm=false").Fails(t, "non-zero code")
	withClassic.build(t, bob, pings, "--network", "container:"+peer).Fails(t, "No such container")
	withClassic.build(t, bob, pings, "--network", "ns-"+alice.Name+"__bridge").Fails(t, "not found")
	withClassic.build(t, alice, pings, "--rm=false").OK(t)
	wantBuilt(t, "containers left over", gate.Engine.Raw(t).Docker(t, "ps", "-aq", "--filter", "label="+label), "")
}

type endlessZeros struct{}

func (endlessZeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestAHugeClassicContextTakesNoMemoryAndLeavesNoFile(t *testing.T) {
	t.Parallel()
	size := testbed.Huge()
	// The daemon is scripted, as a real one takes long to unpack this much. The spool is on a disk.
	received := make(chan int64, 1)
	daemon := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Api-Version", "1.51"); strings.HasSuffix(r.URL.Path, "/build") {
			n, _ := io.Copy(io.Discard, r.Body)
			received <- n
		} else {
			_, _ = io.WriteString(w, "{}")
		}
	}))
	dir, err := os.MkdirTemp("/var/tmp", "dockgate-test-")
	testbed.Check(t, err)
	t.Cleanup(func() { testbed.Check(t, os.RemoveAll(dir)) })
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + daemon, Env: []string{"TMPDIR=" + dir}})
	user := hostWideEditor(t, gate)
	upload := func(sent int64, then func()) {
		reader, writer := io.Pipe()
		go func() {
			out := tar.NewWriter(writer)
			_ = out.WriteHeader(&tar.Header{Name: "large", Size: size})
			_, _ = io.CopyN(out, endlessZeros{}, sent)
			then()
			_, _ = io.WriteString(writer, contextArchive(t, map[string]string{"Dockerfile": "FROM scratch"}))
			_ = writer.Close()
		}()
		if reply, err := (&http.Client{Transport: user.HTTP.Transport}).Post(user.URL("/build"), "application/x-tar", reader); err == nil {
			testbed.Check(t, reply.Body.Close())
		}
	}
	upload(size, func() {})
	if len(received) == 0 || <-received < size {
		t.Fatal("the context did not reach the daemon")
	}
	if peak := peakMemoryMiB(t, gate.Process); peak > 256 {
		t.Errorf("the gateway's memory peaked at %d MiB", peak)
	}
	testbed.Eventually(t, "the spool is closed", func() bool {
		open, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", gate.Process.Pid()))
		return !slices.ContainsFunc(open, func(fd string) bool { target, _ := os.Readlink(fd); return strings.HasPrefix(target, dir) })
	})

	upload(64<<20, gate.Process.Kill)
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("after kill -9 the folder holds %v (%v)", left, err)
	}
}

// The daemon lists the children of a step's image and then reads each, and fails the build if one has just been removed.
func TestAClassicBuildOutlastsAnothersRemovalOfAnImage(t *testing.T) {
	t.Parallel()
	others := "sha256:" + strings.Repeat("e", 64)
	failure := fmt.Sprintf(`{"errorDetail":{"message":%[1]q},"error":%[1]q}`, `unable to find image "`+others+`"`)
	var failuresLeft atomic.Int32
	daemon := testbed.SharedEngine(t).Relay(t)
	socket := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/build") || r.URL.Query().Get("nocache") == "1" || failuresLeft.Add(-1) < 0 {
			daemon.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = fmt.Fprintln(w, failure)
	}))
	user := buildUser(t, testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + socket}))

	const dockerfile = "FROM busybox\nCOPY mark /"
	first := withClassic.build(t, user, dockerfile, "-q").OK(t)

	failuresLeft.Store(1)
	wantBuilt(t, "a cached build after one failure", withClassic.build(t, user, dockerfile, "-q").OK(t), first)

	failuresLeft.Store(100)
	said := withClassic.build(t, user, dockerfile, "-t", "app").OK(t)
	wantAll(t, said, "Starting again")
	wantAbsent(t, "the output", said, others, "Using cache")
	wantBuilt(t, "the build's file", builtFile(t, user, "app", "/mark"), user.Name)
}
