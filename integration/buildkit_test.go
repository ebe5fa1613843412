package integration

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// buildKitOutput builds, and returns the file /out of the result.
func buildKitOutput(t *testing.T, user *testbed.Client, dockerfile string, flags ...string) string {
	t.Helper()
	dir := t.TempDir()
	withBuildKit.build(t, user, dockerfile+"\nFROM scratch\nCOPY --from=0 /out /", append(flags, "--output", dir)...).OK(t)
	return readBuilt(t, dir, "out")
}

func TestCoreBuildKitKeepsCacheMountsAndSecretsApart(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, bob := buildUser(t, gate), buildUser(t, gate)
	cache := testbed.Name("cache")
	appends := "FROM busybox\nARG RUN\nCOPY mark /\nRUN --mount=type=cache,id=" + cache + ",target=/c cat /mark >>/c/log && cp /c/log /out"
	buildKitOutput(t, alice, appends)
	wantBuilt(t, "alice's cache", buildKitOutput(t, alice, appends, "--build-arg", "RUN=2"), alice.Name+alice.Name)
	wantBuilt(t, "bob's cache", buildKitOutput(t, bob, appends), bob.Name)
	wantBuilt(t, "the cache that bob names as alice's", buildKitOutput(t, bob, appends, "--build-arg", "RUN=2", "--build-arg", "BUILDKIT_CACHE_MOUNT_NS=dockgate/"+alice.Name+"/"), bob.Name)

	// The steps are the same, so BuildKit alone would give bob the layer that alice's secret made.
	for _, user := range []*testbed.Client{alice, bob} {
		secret := filepath.Join(testbed.Files(t, map[string]string{"token": user.Name}), "token")
		wantBuilt(t, "the secret", buildKitOutput(t, user, "FROM busybox\nRUN --mount=type=secret,id="+cache+" cat /run/secrets/* >/out", "--secret", "id="+cache+",src="+secret), user.Name)
	}
}

func TestBuildKitTakesEveryKindOfInput(t *testing.T) {
	t.Parallel()
	eachBuildStore(t, func(t *testing.T, gate *testbed.Gateway) {
		user := buildUser(t, gate)
		withBuildKit.build(t, user, markedImage, "-t", "base").OK(t)
		agent, more := testbed.ServeUnix(t, http.NotFoundHandler()), testbed.Files(t, map[string]string{"file": "more"})
		got := buildKitOutput(t, user, `# syntax=docker/dockerfile:1
FROM alias
COPY --link --parents --from=more file /
RUN --mount=type=ssh,required <<END
test -S $SSH_AUTH_SOCK && cat /mark /file >/out
END`, "--build-context", "alias=docker-image://base", "--build-context", "more="+more, "--ssh", "default="+agent)
		wantBuilt(t, "named contexts", got, user.Name+"more")

		user.Command("build", "-t", "piped", "-").WithStdin(contextArchive(t, map[string]string{"Dockerfile": markedImage, "mark": "piped"})).OK(t)
		dir := testbed.Files(t, map[string]string{"docker-bake.hcl": `
target "first" { dockerfile-inline = "FROM piped\nRUN --mount=type=cache,target=/c cp /mark /out" }
target "default" {
  dockerfile-inline = "FROM scratch\nCOPY --from=first /out /"
  contexts = { first = "target:first" }
  output = ["result"]
}`})
		user.Command("buildx", "bake", "--metadata-file", "metadata.json").In(dir).OK(t)
		wantBuilt(t, "one target on another", readBuilt(t, dir, "result", "out"), "piped")
		if metadata := readBuilt(t, dir, "metadata.json"); !strings.Contains(metadata, "buildx.build.provenance") {
			t.Errorf("no provenance in %s", metadata)
		}
	})
}

func TestBuildKitReportsMistakesAsUsual(t *testing.T) {
	t.Parallel()
	user := buildUser(t, testbed.SharedGateway(t))
	result := withBuildKit.build(t, user, "FROM busybox as lower\nRUN --mount=type=cache,target=/c echo oops && exit 7").Fails(t, "exit code: 7")
	for _, want := range []string{"Dockerfile:2", ">>> RUN", "oops", "FromAsCasing"} {
		if !strings.Contains(result.Output(), want) {
			t.Errorf("no %q in %v", want, result)
		}
	}
	missing := testbed.NewRegistry(t, nil).Host + "/missing"
	failure := withBuildKit.build(t, user, "FROM "+missing).Fails(t, "not found").Output()
	// Two calls of buildx get the error, and it reports whichever of them returns first.
	unwrapped := regexp.MustCompile(`failed to (solve|run Build function): ` + regexp.QuoteMeta(missing) + ": ")
	if !unwrapped.MatchString(failure) {
		t.Errorf("want a failure that matches %s, got %s", unwrapped, failure)
	}
	wantAbsent(t, "the failure", failure, "rpc error")
	withBuildKit.build(t, user, "FROM busybox as lower", "--check").Fails(t, "FromAsCasing")
	withBuildKit.build(t, user, "FROM scratch\nENV a=0123456789\n"+strings.Repeat("ENV a=$a$a$a$a\n", 20)).Fails(t, "limit of 96 MiB")
	withBuildKit.build(t, user, markedImage).OK(t)
}

func TestBuildKitRefusesWhatItCannotSeeInto(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user, tag := buildUser(t, gate), testbed.Name("app")
	withBuildKit.build(t, user, "FROM busybox\nENTRYPOINT [\"sh\", \"-c\", \"exit 42\"]", "-t", "frontend").OK(t)
	grant := "dockgate grant " + user.Name + " use privileges unchecked-build"
	withBuildKit.build(t, user, "# syntax=frontend\n").Fails(t, grant)
	withBuildKit.build(t, user, markedImage, "--build-arg", "BUILDKIT_SYNTAX=frontend").Fails(t, grant)
	withBuildKit.build(t, user, markedImage, "--allow", "security.insecure").Fails(t, `privileges "privileged"`)
	withBuildKit.build(t, user, "FROM busybox\nRUN :", "--ulimit", "nice=40").Fails(t, `privileges "priority"`)
	gate.Run(t, "grant", user.Name, "use", "privileges", "cache-import")
	withBuildKit.build(t, user, markedImage, "--cache-from", "type=gha,url=http://gateway.test:1/,token=a").Fails(t, `privileges "remote-fetch"`)
	if !strings.Contains(gate.Stdout(), grant) {
		t.Error("the refusal is not in the audit log")
	}

	// The grant lets the frontend run. Tags stay in the namespace.
	gate.Run(t, "grant", user.Name, "use", "privileges", "unchecked-build")
	withBuildKit.build(t, user, "# syntax=frontend\n").Fails(t, "exit code: 42")
	withBuildKit.build(t, user, markedImage, "-t", tag).OK(t)
	gate.Engine.Raw(t).Refused(t, "No such image", "image", "inspect", tag)
}

func TestBuildKitPushesWithoutMovingTheHostsTag(t *testing.T) {
	t.Parallel()
	eachBuildStore(t, func(t *testing.T, gate *testbed.Gateway) {
		registry := testbed.NewRegistry(t, map[string]string{"alice": "secret"})
		alice, bob, raw, name := buildUser(t, gate), buildUser(t, gate), gate.Engine.Raw(t), registry.Host+"/team/app:1"
		registry.Login(t, alice, "alice")
		registry.Login(t, bob, "alice")
		gate.Run(t, "grant", bob.Name, "use", "privileges", "cache-import")
		raw.Docker(t, "tag", testbed.Image, name)
		withBuildKit.build(t, alice, markedImage, "--push", "-t", name).Fails(t, `repositories "`+registry.Host+`/team/app"`)
		gate.Run(t, "grant", alice.Name, "use", "repositories", registry.Host+"/team")
		withBuildKit.build(t, alice, markedImage, "--push", "-t", name, "--cache-to", "type=inline").OK(t)

		id := func(name string) string { return raw.Docker(t, "image", "inspect", "-f", "{{.Id}}", name) }
		wantBuilt(t, "the host's tag", id(name), id(testbed.Image))
		wantBuilt(t, "alice's tag", builtFile(t, alice, name, "/mark"), alice.Name)
		wantBuilt(t, "the pushed image", buildKitOutput(t, bob, "FROM "+name+"\nRUN cp /mark /out", "--cache-from", name), alice.Name)
	})
}

func TestBuildKitExportsFromTheContainerdStore(t *testing.T) {
	t.Parallel()
	gate, registry := containerdBuildGateway(t), testbed.NewRegistry(t, nil)
	user, file, cache := buildUser(t, gate), filepath.Join(t.TempDir(), "image.tar"), registry.Host+"/team/cache"
	withBuildKit.build(t, user, markedImage, "--cache-to", cache).Fails(t, "use repositories "+cache)
	gate.Run(t, "grant", user.Name, "use", "repositories", cache)
	withBuildKit.build(t, user, markedImage, "--cache-to", cache, "-t", "app:1", "--output", "type=docker,dest="+file).OK(t)
	archive, err := os.ReadFile(file)
	testbed.Check(t, err)
	if !strings.Contains(string(archive), `"RepoTags":["app:1"]`) {
		t.Error("the archive lacks the plain tag")
	}
}

func TestCoreBuildKitByPost(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	user, raw, tag := buildUser(t, gate), gate.Engine.Raw(t), testbed.Name("app")
	post := func(query, dockerfile string) testbed.Reply {
		return user.Do(t, "POST", "/build?version=2&"+query, contextArchive(t, map[string]string{"Dockerfile": dockerfile, "mark": "posted"}), "Content-Type: application/x-tar")
	}
	if reply := post("t="+tag, markedImage); !strings.Contains(reply.Body, `"moby.image.id"`) || !strings.Contains(reply.Body, `"moby.buildkit.trace"`) {
		t.Fatal(reply)
	}
	post("outputs="+url.QueryEscape(`[{"Type":"moby","Attrs":{"name":"`+tag+`:output"}}]`), "FROM "+tag+"\nLABEL a=b")
	wantBuilt(t, "the image", builtFile(t, user, tag+":output", "/mark"), "posted")
	if reply := post("", "FROM busybox\nADD http://gateway.test:1/a /"); !strings.Contains(reply.Body, "remote-fetch") {
		t.Error(reply)
	}

	// This CLI sends its context over a session.
	withBuildKit.build(t, user.WithCLI(t, "20.10"), markedImage, "-t", tag+":session").OK(t)
	wantBuilt(t, "the image", builtFile(t, user, tag+":session", "/mark"), user.Name)
	wantBuilt(t, "the host's tags", listImages(t, raw, "-q", tag), "")
}

func TestBuildKitCancelsOnlyOwnBuilds(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, bob := buildUser(t, gate), buildUser(t, gate)
	start := func(command string) *http.Response {
		context := contextArchive(t, map[string]string{"Dockerfile": "FROM busybox\nRUN " + command + " # " + alice.Name})
		reply, err := alice.HTTP.Post(alice.URL("/build?version=2&buildid=one&networkmode=none"), "application/x-tar", strings.NewReader(context))
		testbed.Check(t, err)
		return reply
	}
	for command, c := range map[string]struct {
		by   *testbed.Client
		want string
	}{"sleep 1": {bob, "moby.image.id"}, "sleep 1d": {alice, "context canceled"}} {
		reply := start(command)
		cancelled := c.by.Do(t, "POST", "/build/cancel?id=one", "")
		body, err := io.ReadAll(reply.Body)
		testbed.Check(t, errors.Join(err, reply.Body.Close()))
		if cancelled.Status != http.StatusOK || !strings.Contains(string(body), c.want) {
			t.Errorf("%s: the cancel gave %v, and the build lacks %q:\n%s", command, cancelled, c.want, body)
		}
	}
}
