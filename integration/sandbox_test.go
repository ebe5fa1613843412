package integration

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dockgate/integration/testbed"
	"dockgate/proxy/audit"
	"dockgate/proxy/connectwire"
)

// inSandbox prepares `dockgate sandbox FLAGS -- sh -ec SCRIPT` for a user.
func inSandbox(t *testing.T, user *testbed.Client, script string, flags ...string) *testbed.Cmd {
	t.Helper()
	args := slices.Concat([]string{"sandbox"}, flags, []string{"--", "sh", "-ec", script})
	return testbed.Command(testbed.Binary(t), args...).WithEnv(user.Env()...)
}

// sandboxed is a running `dockgate sandbox`. Its Client reaches the socket that the command got.
type sandboxed struct {
	*testbed.Client
	name    string
	process *testbed.Process
}

// startSandbox runs a command that waits for a line of input.
func startSandbox(t *testing.T, user *testbed.Client, flags ...string) sandboxed {
	t.Helper()
	process := inSandbox(t, user, `echo "$DOCKER_HOST $DOCKGATE_SANDBOX ready"; read line`, flags...).Start(t)
	process.WaitFor(t, "ready")
	fields := strings.Fields(process.Stdout())
	client := testbed.NewClient(t, fields[0], "")
	client.Name = user.Name
	return sandboxed{client, fields[1], process}
}

func (s sandboxed) finish(t *testing.T) {
	t.Helper()
	_, err := fmt.Fprintln(s.process.Stdin)
	testbed.Check(t, err)
	if result := s.process.Wait(t); result.Code != 0 || result.Stderr != "" {
		t.Fatalf("the end of the sandbox: %s", result)
	}
}

// traces lists what the daemon and the state folder still have of the sandboxes whose names start so.
func traces(t *testing.T, gate *testbed.Gateway, name string) (found []string) {
	t.Helper()
	raw := gate.Engine.Raw(t)
	for _, list := range []string{"/containers/json?all=1", "/volumes", "/networks", "/images/json"} {
		for _, word := range strings.Split(raw.Do(t, "GET", list, "").Body, `"`) {
			if strings.Contains(word, name) && !strings.Contains(word, ".imagecache/") {
				found = append(found, list+": "+word)
			}
		}
	}
	top := func(path string) string { return strings.Split(strings.TrimPrefix(path, gate.Dir+"/"), "/")[0] }
	// Other tests' files come and go meanwhile.
	_ = filepath.WalkDir(gate.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || slices.Contains([]string{"recent-events", "pki", "policy", "users"}, top(path)) {
			return nil //nolint:nilerr // As above.
		}
		if text, _ := os.ReadFile(path); strings.Contains(path+string(text), name) {
			found = append(found, path)
		}
		return nil
	})
	return found
}

// wantGone is for a job that has just ended. Only its bridge, build data and records may take a moment longer.
func wantGone(t *testing.T, gate *testbed.Gateway, name string) {
	t.Helper()
	for _, trace := range traces(t, gate, name) {
		if !strings.HasPrefix(trace, gate.Dir) && !strings.HasSuffix(trace, "__bridge") {
			t.Errorf("left of %s: %s", name, trace)
		}
	}
	awaitNoTraces(t, gate, name)
}

func awaitNoTraces(t *testing.T, gate *testbed.Gateway, name string) {
	t.Helper()
	testbed.Eventually(t, "nothing is left of "+name, func() bool {
		records, _ := filepath.Glob(filepath.Join(gate.Dir, "sandboxes", name+"*")) // the pattern is valid
		return records == nil && traces(t, gate, name) == nil
	})
}

func TestCoreSandboxRunsAJobAndLeavesNothing(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	ci := gate.AddUser(t, testbed.Name("ci"), "--role", "ci-runner")
	ci.Docker(t, "tag", testbed.Image, "app:1")
	ci.Docker(t, "volume", "create", "parents")

	result := inSandbox(t, ci, `
		echo "credentials: [$DOCKER_CERT_PATH$DOCKER_TLS_VERIFY] volumes: [$(docker volume ls -q)]"
		docker network create back >/dev/null
		docker run -d --name db --network back -v data:/data -v /anonymous --pull never app:1 sleep 600 >/dev/null
		docker ps --format '{{.Names}} runs {{.Image}}'
		docker commit db snapshot >/dev/null
		read line && echo "input: $line"
		exit 7`).WithStdin("typed\n").Run(t)
	if result.Code != 7 || result.Stderr != "" {
		t.Fatalf("want the command's exit code 7, and no message: %s", result)
	}
	wantAll(t, result.Stdout, "credentials: [] volumes: []", "db runs app:1", "input: typed")

	wantGone(t, gate, ci.Name+".")
	wantLines(t, "the parent's volumes", ci.Docker(t, "volume", "ls", "-q"), "parents")
	ci.Docker(t, "image", "inspect", "app:1")
	left, err := filepath.Glob(filepath.Join(ci.Config, "*", "*", "*"))
	if left != nil || err != nil {
		t.Errorf("left in the Docker configuration: %v %v", left, err)
	}
	awaitEvent(t, gate.Stdout, "the caller, the parent and the sandbox", func(e *audit.Event) bool {
		sandbox := strings.Join(e.User.Extra[audit.SandboxKey], "")
		return e.User.Username == ci.Name && e.ObjectRef.Namespace == ci.Name && e.ObjectRef.Name == "db" && strings.HasPrefix(sandbox, ci.Name+".")
	})
}

func TestSandboxHasFilesPortsAndBuilds(t *testing.T) {
	t.Parallel()
	gate, port := socketGateway(t), testbed.Port()
	ci := gate.AddUser(t, testbed.Name("ci"), "--role", "ci-runner")
	ci.Docker(t, "tag", testbed.Image, "base")
	project := testbed.Files(t, map[string]string{
		"index.html": "served\n",
		"Dockerfile": "FROM base\nCOPY index.html /" + ci.Name + "\n",
	})
	out := inSandbox(t, ci, `
		docker build -q -t built . >/dev/null
		DOCKER_BUILDKIT=0 docker build -q -t classic . >/dev/null 2>&1
		docker run -d --name web -p `+port+`:80 -v "$PWD:/w" -v /var/run/docker.sock:/var/run/docker.sock built httpd -f -h /w >/dev/null
		until busybox wget -qO- http://127.0.0.1:`+port+`/ 2>/dev/null; do sleep 0.1; done
		docker exec -d web sh -c 'echo late >/w/out && touch /done'
		until docker cp web:/done - >/dev/null 2>&1; do sleep 0.1; done`).In(project).OK(t)
	wantText(t, "the page", out, "served")
	written, err := os.ReadFile(filepath.Join(project, "out"))
	testbed.Check(t, err)
	wantText(t, "what the container wrote last", string(written), "late\n")
	wantGone(t, gate, ci.Name+".")
	wantAbsent(t, "the build cache", gate.Engine.Raw(t).Do(t, "GET", "/system/df?type=build-cache", "").Body, ci.Name)
	if testbed.Listening("127.0.0.1:" + port) {
		t.Error("the port is still open")
	}
}

func TestSandboxesAreApartAndShareOneQuota(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, team := tenantWithQuota(t, gate, "{quota: {volumes: 2}}")
	alice.Docker(t, "tag", testbed.Image, "app")
	original := alice.Docker(t, "image", "inspect", "-f", "{{.Id}}", "app")
	one, two := startSandbox(t, alice.Client), startSandbox(t, alice.Client)

	id := one.Docker(t, "create", "--name", "web", "--network", "none", "-v", "data:/data", "app")
	two.Docker(t, "create", "--name", "web", "--network", "none", "-v", "data:/data", "app")
	for _, other := range []*testbed.Client{alice.Client, two.Client} {
		wantReply(t, other.Do(t, "DELETE", "/containers/"+id, ""), http.StatusNotFound, "No such container")
		wantReply(t, other.Do(t, "POST", "/volumes/create", `{"Name": "third"}`), http.StatusForbidden, "would exceed the quota")
	}
	gate.Engine.NeverSaw(t, "DELETE", "/containers/"+id)
	wantLines(t, "the parent's containers", alice.Docker(t, "ps", "-aq"))

	// A job can hide its parent's tag from itself, and from nobody else.
	one.Refused(t, "may use it, but not remove it", "rmi", "app")
	changed := one.Docker(t, "commit", "web", "app")
	wantLines(t, "the job's own tag", one.Docker(t, "images", "-q", "--no-trunc", "app"), changed)
	for _, other := range []*testbed.Client{alice.Client, two.Client} {
		wantLines(t, "the others' tag", other.Docker(t, "images", "-q", "--no-trunc", "app"), original)
	}
	wantAll(t, two.Docker(t, "save", "app"), `"RepoTags":["app:latest"]`)

	// Neither a job nor a colleague can enter, hold or end another's sandbox.
	bob := gate.AddUser(t, testbed.Name("bob"), "--namespace", team)
	wantReply(t, bob.Do(t, "GET", "/containers/json", "", connectwire.SandboxHeader+": "+one.name), http.StatusGone, "has ended")
	for _, other := range []*testbed.Client{bob, two.Client, one.Client} {
		wantReply(t, other.Do(t, "DELETE", connectwire.SandboxesPath+"?name="+one.name, ""), http.StatusGone, "has ended")
	}
	wantAbsent(t, "the list", two.Do(t, "GET", "/containers/json?all=1", "", connectwire.SandboxHeader+": "+one.name).Body, id)

	one.finish(t)
	alice.Docker(t, "volume", "create", "third")
	two.finish(t)
	wantGone(t, gate, team+".")
}

func TestSandboxHasNoMoreThanItsRoleAndItsCaller(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	lead := gate.AddUser(t, testbed.Name("lead"), "--role", "admin")
	gate.Run(t, "grant", lead.Name, "use", "capabilities", "NET_ADMIN")
	create := func(c *testbed.Client, name, hostConfig string) testbed.Reply {
		return c.Do(t, "POST", "/containers/create?name="+name, `{"Image": "busybox", "HostConfig": {"NetworkMode": "none"`+hostConfig+`}}`)
	}
	const withCapability = `, "CapAdd": ["NET_ADMIN"]`
	refused := testbed.Name("refused")

	widest := startSandbox(t, lead, "--role", "cluster-admin")
	wantReply(t, create(widest.Client, "granted", withCapability), http.StatusCreated, "")
	wantReply(t, create(widest.Client, refused, `, "Privileged": true`), http.StatusForbidden, "privileged")
	wantReply(t, lead.Do(t, "GET", "/dockgate/audit", ""), http.StatusOK, "")
	wantReply(t, widest.Do(t, "GET", "/dockgate/audit", ""), http.StatusForbidden, "or a sandbox")
	wantReply(t, widest.Do(t, "POST", "/dockgate/invitations", "{}"), http.StatusForbidden, "or a sandbox")
	wantReply(t, lead.Do(t, "GET", "/dockgate/login", ""), http.StatusOK, "")
	for _, method := range []string{"GET", "POST"} {
		wantReply(t, widest.Do(t, method, "/dockgate/login", ""), http.StatusNotFound, "page not found")
	}

	edit := startSandbox(t, lead, "--role", "edit")
	wantReply(t, create(edit.Client, "plain", ""), http.StatusCreated, "")
	wantReply(t, create(edit.Client, refused, withCapability), http.StatusForbidden, `limited to the role \"edit\"`)

	// One inside it has its images and its role, whatever it asks for, and ends with it.
	edit.Docker(t, "tag", testbed.Image, "outers")
	innerCommand := inSandbox(t, edit.Client, `
		test -z "$(docker ps -aq)"
		docker run --rm --network none -v "$PWD:/w" outers touch /w/out
		! docker create --name `+refused+` --cap-add NET_ADMIN outers
		echo "$DOCKGATE_SANDBOX ready"; sleep 600`, "--role", "cluster-admin")
	project := testbed.Files(t, nil)
	inner := innerCommand.WithEnv("DOCKGATE_SANDBOX=" + edit.name).In(project).Start(t)
	inner.WaitFor(t, "ready")
	wantAll(t, inner.Stdout()+inner.Stderr(), edit.name+".", `limited to the role "edit"`)
	_, err := os.Stat(filepath.Join(project, "out"))
	testbed.Check(t, err)
	edit.finish(t)
	wantGone(t, gate, edit.name)
	wantAll(t, inner.Wait(t).Stderr, "its sandbox has ended")

	viewer := inSandbox(t, lead, "docker ps >/dev/null; docker volume create "+refused, "--role", "view").Fails(t, `limited to the role "view"`)
	wantAbsent(t, "advice that cannot help", viewer.Stderr, "dockgate grant")
	inSandbox(t, lead, "true", "--role", "veiw").Fails(t, `there is no role "veiw"; did you mean "view"?`)
	inSandbox(t, gate.Admin(t), "true").Fails(t, "acts host-wide")
	gate.Engine.NeverSaw(t, refused)

	gate.Run(t, "user", "revoke", lead.Name)
	if result := widest.process.Wait(t); result.Code != 125 || !strings.Contains(result.Stderr, "does not accept your certificate") {
		t.Errorf("after a revocation: %s", result)
	}
	wantReply(t, lead.Do(t, "GET", "/containers/json", "", connectwire.SandboxHeader+": "+widest.name), http.StatusUnauthorized, "")
}

func TestSandboxIsUnderItsParentsPoliciesAndCgroup(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	ci, refused := gate.AddUser(t, testbed.Name("ci")), testbed.Name("refused")
	gate.WritePolicy(t, ci.Name+".yaml", fmt.Sprintf(`
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    resourceRules: [{operations: [CREATE], resources: [volumes]}]
  validations:
    - {expression: 'request.namespace != "%[1]s" || request.userInfo.username != "%[1]s"', message: no volumes for this user here}
---
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}
`, ci.Name))
	job := startSandbox(t, ci)
	job.Refused(t, "no volumes for this user here", "volume", "create", refused)
	gate.Engine.NeverSaw(t, "POST", refused)

	parents, jobs := ci.Sleeper(t, "--label", "dockgate.site=shop"), job.Docker(t, "run", "-d", "--label", "dockgate.site=preview", testbed.Image, "sleep", "600")
	cgroupOf := func(container string) string {
		return gate.Engine.Raw(t).Docker(t, "inspect", "-f", "{{.HostConfig.CgroupParent}}", container)
	}
	wantAll(t, cgroupOf(jobs), ci.Name)
	wantText(t, "the job's cgroup", cgroupOf(jobs), cgroupOf("ns-"+ci.Name+"__"+parents))
	published := gate.Admin(t).Do(t, "GET", "/sites?domain=apps.test", "").Body
	wantAll(t, published, "shop."+ci.Name+".apps.test")
	wantAbsent(t, "the sites", published, "preview")
	job.finish(t)
}

func TestNextSandboxDoesNotDownloadAgain(t *testing.T) {
	t.Parallel()
	gate, registry := testbed.SharedGateway(t), testbed.NewRegistry(t, nil)
	raw, ci := gate.Engine.Raw(t), gate.AddUser(t, testbed.Name("ci"))
	gate.Run(t, "grant", ci.Name, "use", "registries", registry.Host)
	seed := testbed.Name("seed")
	archive := testbed.Command("tar", "-c", "-C", testbed.Files(t, map[string]string{"unique": seed}), "unique").OK(t)
	id := raw.Command("import", "-", seed).WithStdin(archive).OK(t)
	image := registry.Seed(t, gate.Engine, seed, "tools:1")
	raw.Docker(t, "rmi", seed)
	downloads := func() int {
		return strings.Count(registry.Process.Stdout(), `"GET /v2/tools/blobs/`)
	}

	// The cache is full, and the first of these has been in it longest.
	const cacheSize = 32
	cache := "dockgate.invalid/" + ci.Name + ".imagecache/id"
	var cached []string
	for i := range cacheSize {
		var imported struct{ Status string }
		raw.Do(t, "POST", fmt.Sprintf("/images/create?fromSrc=-&message=%s-%d", seed, i), strings.Repeat("\x00", 1024),
			"Content-Type: application/x-tar").Decode(t, &imported)
		hex := strings.TrimPrefix(imported.Status, "sha256:")
		wantReply(t, raw.Do(t, "POST", "/images/"+hex+"/tag?repo="+cache+"&tag="+hex, ""), http.StatusCreated, "")
		cached = append(cached, hex)
	}

	// The first job also tries to leave another image under the tag.
	gate.Run(t, "grant", ci.Name, "use", "hostimages", testbed.Image)
	inSandbox(t, ci, "docker pull -q "+image+"; docker tag "+testbed.Image+" "+image).OK(t)
	testbed.Eventually(t, "the registry logs the download", func() bool { return downloads() >= 2 })
	first := downloads()
	wantLines(t, "the cache", raw.Docker(t, "images", "--format", "{{.Tag}}", cache), append(cached[1:], strings.TrimPrefix(id, "sha256:"))...)
	wantAbsent(t, "the parent's images", ci.Docker(t, "images", "-a", "--no-trunc"), "tools", id)

	next := inSandbox(t, ci, "test -z \"$(docker images -q "+image+")\"; docker pull -q "+image+"; docker images -q --no-trunc "+image).OK(t)
	wantLines(t, "the next job's image", next, image, id)
	if again := downloads() - first; again != 0 {
		t.Errorf("the next job downloaded %d blobs", again)
	}

	ci.Docker(t, "image", "prune", "-af")
	raw.Refused(t, "No such image", "image", "inspect", id)
}
