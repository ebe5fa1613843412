package integration

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

const needsShellPrivilege = `needs privileges "shell-and-containers", which is root on the host`

// localAccount is a Unix account that is a user of a gateway's DOCKGATE_SOCKET.
type localAccount struct {
	gate *testbed.Gateway
	name string // with "unix:"
	uid  string
	home string // holds its programs, and the folder "work"
	host string
}

func newLocalAccount(t *testing.T, engine *testbed.Engine) localAccount {
	t.Helper()
	socket, login := socketDir(t)+"/docker.sock", testbed.Name("dana")
	a := localAccount{name: "unix:" + login, uid: "4" + strings.TrimPrefix(login, "dana"), home: socketDir(t), host: "unix://" + socket}
	a.gate = newSocketGateway(t, testbed.GatewayOptions{Engine: engine, Env: []string{"DOCKGATE_SOCKET=" + socket}})
	testbed.Command("sh", "-euc", `
		useradd --no-log-init --uid $1 $0
		mkdir -p work .docker/cli-plugins
		install $2 .
		install $3/usr/bin/docker .
		install $3/usr/libexec/docker/cli-plugins/docker-buildx .docker/cli-plugins
		printf 'FROM %s\nRUN echo built >/mark\n' $4 >work/Dockerfile
		chown -R $1:$1 .`, login, a.uid, a.gate.Binary, testbed.CachePath(t, "engine-28"), testbed.Image).In(a.home).OK(t)
	t.Cleanup(func() { testbed.Check(t, os.RemoveAll(a.home)) }) // the programs are large, and /run is memory
	a.gate.Run(t, "user", "add", a.name)
	return a
}

// run prepares a program as the account, in its folder "work".
func (a localAccount) run(args ...string) *testbed.Cmd {
	return testbed.Command("setpriv", append([]string{"--reuid", a.uid, "--regid", a.uid, "--clear-groups"}, args...)...).
		In(a.home+"/work").WithEnv("HOME="+a.home, "DOCKER_HOST="+a.host)
}

func (a localAccount) docker(args ...string) *testbed.Cmd {
	return a.run(append([]string{a.home + "/docker"}, args...)...)
}

func (a localAccount) build(builder dockerBuilder, tag string) *testbed.Cmd {
	return a.docker("build", "--network", "none", "-t", tag, ".").WithEnv("DOCKER_BUILDKIT=" + string(builder))
}

// invite makes the account a team's lead, and prepares its invitation of a new user.
func (a localAccount) invite(t *testing.T) *testbed.Cmd {
	t.Helper()
	a.gate.WritePolicy(t, "lead.yaml", "kind: ClusterRoleBinding\nmetadata: {name: lead}\nroleRef: {kind: ClusterRole, name: admin}\n"+
		"subjects: [{kind: User, name: '"+a.name+"'}]\n")
	return a.run(a.home+"/dockgate", "invite", "--remote", "friend")
}

// connect starts "dockgate connect", and returns the account as a client of that.
func (a localAccount) connect(t *testing.T) localAccount {
	t.Helper()
	socket := a.home + "/own.sock"
	a.run(a.home+"/dockgate", "connect", "--foreground", "--socket", socket).Start(t).WaitFor(t, "Connected to")
	a.host = "unix://" + socket
	return a
}

// zeroDevice is the one device node that these tests make.
var zeroDevice = tar.Header{Typeflag: tar.TypeChar, Name: "zero", Mode: 0o666, Devmajor: 1, Devminor: 5}

// archiveOfEntries is a tar in which each file holds as many bytes as its Size says.
func archiveOfEntries(t *testing.T, entries ...tar.Header) string {
	t.Helper()
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, entry := range entries {
		testbed.Check(t, writer.WriteHeader(&entry))
		_, err := writer.Write(bytes.Repeat([]byte("x"), int(entry.Size)))
		testbed.Check(t, err)
	}
	testbed.Check(t, writer.Close())
	return archive.String()
}

func TestALocalAccountsContainersAreRootWithoutRemapping(t *testing.T) {
	t.Parallel()
	if testbed.SharedEngine(t).RootID != 0 {
		t.Skip("the engine's containers do not have the host's users")
	}
	dana := newLocalAccount(t, nil)
	gate, never := dana.gate, testbed.Name("never")
	create := []string{"create", "--name", never, testbed.Image}
	refusal := dana.docker(create...).Fails(t, needsShellPrivilege).Stderr
	if fix, grant := strings.Index(refusal, "userns-remap"), strings.Index(refusal, "dockgate grant"); fix < 0 || grant < fix {
		t.Errorf("userns-remap is not the first fix:\n%s", refusal)
	}
	dana.docker("volume", "create", "data").OK(t)
	dana.invite(t).Fails(t, needsShellPrivilege)

	// The grant lets it all through, and shows what it gives away.
	granted := gate.Command("grant", dana.name, "use", "privileges", "shell-and-containers").Run(t)
	if !strings.Contains(granted.Stderr, "root on the host") {
		t.Errorf("grant does not warn: %v", granted)
	}
	running := job{raw: gate.Engine.Raw(t)}
	running.id = dana.docker("run", "-d", "--network", "none", "--stop-timeout", "0", "--user", dana.uid+":"+dana.uid,
		"-v", daemonSocket+":"+daemonSocket, cliImage, "sleep", "1000").OK(t)
	t.Cleanup(func() { running.raw.Try(t, "rm", "-f", running.id) })
	stopped := dana.docker("create", "--network", "none", testbed.Image).OK(t)
	dana.docker("cp", "-", running.id+":/").WithStdin(archiveOfEntries(t, zeroDevice)).OK(t)
	pid := running.raw.Docker(t, "inspect", "-f", "{{.State.Pid}}", running.id)
	wantText(t, "the device in the container", dana.run("head", "-c2", "/proc/"+pid+"/root/zero").OK(t), "\x00\x00")
	dana.build(withBuildKit, "granted").OK(t)

	// Without it, containers that exist are no way round.
	rule, err := os.ReadDir(gate.PolicyFile("users"))
	testbed.Check(t, err)
	for _, file := range rule {
		text := textOf(gate.PolicyFile("users/" + file.Name()))
		gate.WritePolicy(t, "users/"+file.Name(), strings.ReplaceAll(text, "shell-and-containers", "low-ports"))
	}
	for _, refused := range []*testbed.Cmd{
		dana.docker("start", stopped),
		dana.docker("restart", stopped),
		dana.docker("exec", running.id, "test", never+"-exec"),
		dana.docker("cp", "Dockerfile", running.id+":/"+never),
		dana.build(withClassic, never),
		dana.build(withBuildKit, never),
		running.docker(create...),
		dana.connect(t).docker(create...),
	} {
		refused.Fails(t, needsShellPrivilege)
	}
	for _, request := range []string{"name=" + never, never + "-exec", "t=" + never} {
		gate.Engine.NeverSaw(t, "POST", request)
	}
	gate.Engine.NeverSaw(t, "POST", stopped, "start")
	dana.docker("logs", running.id).OK(t)
	dana.docker("rm", "-f", running.id, stopped).OK(t)
}

func TestALocalAccountNeedsNoGrantWithRemapping(t *testing.T) {
	t.Parallel()
	dana := newLocalAccount(t, newRemappedEngine(t))
	gate, never := dana.gate, testbed.Name("never")
	raw := gate.Engine.Raw(t)

	t.Run("containers, builds and its own files work", func(t *testing.T) {
		for _, builder := range []dockerBuilder{withBuildKit, withClassic} {
			dana.build(builder, "app"+string(builder)).OK(t)
		}
		dana.connect(t).docker("run", "--rm", "--network", "none", "-v", dana.home+"/work:/w", "app1", "cp", "/mark", "/w").OK(t)
		wantText(t, "the output", textOf(dana.home+"/work/mark"), "built\n")
	})

	dana.invite(t).OK(t)

	t.Run("a device in its container is out of reach", func(t *testing.T) {
		id := dana.docker("run", "-d", "--network", "none", "--stop-timeout", "0", "--user", dana.uid+":"+dana.uid,
			"-v", "data:/data", testbed.Image, "sleep", "1000").OK(t)
		dana.docker("cp", "-", id+":/data").WithStdin(archiveOfEntries(t, zeroDevice)).OK(t)
		dana.docker("exec", id, "test", "-c", "/data/zero").OK(t)
		folders := raw.Docker(t, "inspect", "-f", "/proc/{{.State.Pid}}/root/data {{range .Mounts}}{{.Source}}{{end}}", id)
		for folder := range strings.FieldsSeq(folders) {
			dana.run("head", "-c2", folder+"/zero").Fails(t, "Permission denied")
		}
	})

	folder := testbed.Files(t, nil)
	t.Run("what it would share with a container is root", func(t *testing.T) {
		gate.Run(t, "grant", dana.name, "use", "hostpaths", folder)
		gate.Run(t, "grant", dana.name, "use", "privileges", "host-ipc")
		dana.docker("volume", "create", "-o", "type=none", "-o", "o=bind", "-o", "device="+folder, "bound").OK(t)
		for _, flag := range []string{"-v" + folder + ":/x", "-v" + folder + "/below:/x:ro", "-vbound:/x", "--ipc=host"} {
			dana.docker("create", "--name", never, flag, testbed.Image).Fails(t, needsShellPrivilege)
		}
		dana.docker("create", "--name", never, "--userns", "host", testbed.Image).Fails(t, `"host-userns", which is root`)
		gate.Engine.NeverSaw(t, "POST", never)
		gate.Run(t, "grant", dana.name, "use", "privileges", "shell-and-containers")
		dana.docker("create", "-v", folder+":/x", testbed.Image).OK(t)
	})

	t.Run("nobody copies more than plain files to a granted folder", func(t *testing.T) {
		alice := gate.AddUser(t, "alice")
		gate.Run(t, "grant", "alice", "use", "hostpaths", folder)
		id := alice.Docker(t, "create", "-v", folder+":/x", testbed.Image)
		put := func(archive string) testbed.Reply {
			return alice.Do(t, "PUT", "/containers/"+id+"/archive?path=/x", archive, "Content-Type: application/x-tar")
		}
		noCapabilities := "\x00\x00\x00\x02" + strings.Repeat("\x00", 16)
		for why, entry := range map[string]tar.Header{
			"is a device node":      zeroDevice,
			"is setuid or setgid":   {Name: "setgid", Mode: 0o2755},
			"has file capabilities": {Name: "capable", PAXRecords: map[string]string{"SCHILY.xattr.security.capability": noCapabilities}},
		} {
			plain := archiveOfEntries(t, tar.Header{Name: "first", Size: 1 << 20}, entry)
			var zipped bytes.Buffer
			writer := gzip.NewWriter(&zipped)
			_, err := fmt.Fprint(writer, plain)
			testbed.Check(t, err)
			testbed.Check(t, writer.Close())
			for _, archive := range []string{plain, zipped.String()} {
				if reply := put(archive); reply.Status != http.StatusForbidden || !strings.Contains(reply.Body, why) {
					t.Errorf("%s: got %v, want 403 with %q", entry.Name, reply, why)
				}
			}
			if _, err := os.Lstat(folder + "/" + entry.Name); err == nil {
				t.Errorf("%s is on the host", entry.Name)
			}
		}
		if reply := put(strings.Repeat("no archive", 100)); reply.Status != http.StatusBadRequest {
			t.Errorf("with no archive: %v", reply)
		}

		// A folder's setgid bit gives no right.
		alice.Command("cp", "-", id+":/x").WithStdin(archiveOfEntries(t,
			tar.Header{Name: "data", Mode: 0o640, Size: 3 << 20},
			tar.Header{Typeflag: tar.TypeDir, Name: "team/", Mode: 0o2775},
			tar.Header{Typeflag: tar.TypeSymlink, Name: "team/link", Linkname: "../data"},
		)).OK(t)
		wantText(t, "the copy", testbed.Command("stat", "-Lc", "%a %s", folder+"/team/link").OK(t), "640 3145728")
		alice.Command("cp", "-", id+":/absent").WithStdin(archiveOfEntries(t)).Fails(t, "must be a directory")
	})
}
