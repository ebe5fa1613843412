package integration

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dockgate/integration/testbed"
	"dockgate/proxy/connectwire"
)

// sibling prepares a container that the job starts with these flags.
func (j job) sibling(flags, script string) *testbed.Cmd {
	return j.docker(slices.Concat(strings.Fields("run --rm --network none "+flags), []string{testbed.Image, "sh", "-c", script})...)
}

func TestCoreAJobBindsItsOwnPathsIntoASibling(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	alice := gate.AddUser(t, testbed.Name("alice"))
	alice.Docker(t, "run", "--rm", "--network", "none", "-v", "work:/work", "-v", "conf:/conf", testbed.Image, "sh", "-c", `
		mkdir -p /work/src /work/conf/hidden /conf/sub; echo code >/work/src/main; echo conf >/conf/file
		ln -s /work/src /work/inside; ln -s /etc /work/absolute; ln -s ../../.. /work/relative; ln -s conf/hidden /work/covered`)
	j := startJob(t, gate, alice, "-v", socketBind, "-v", "work:/work", "-v", "conf:/work/conf:ro",
		"-v", "/anonymous", "--tmpfs", "/anonymous/t")

	wantLines(t, "the whole volume", j.sibling("-v /work:/w", "cat /w/src/main /w/conf/file; ! touch /w/conf/x").OK(t), "code", "conf")
	if gate.Engine.Version == "20.10" {
		j.sibling("-v /work/src:/s", "true").Fails(t, "needs Docker Engine 26")
		return
	}
	output := j.sibling("-v /work/inside:/s -v /work/new/out:/out -v /work/conf/sub:/c", "cat /s/main; touch /out/made && ! touch /c/x").OK(t)
	wantLines(t, "paths below it", output, "code")
	j.raw.Docker(t, "exec", j.id, "test", "-e", "/work/new/out/made")

	name := testbed.Name("refused")
	for flags, want := range map[string]string{
		"-v /work/absolute:/x":                    "a symlink leads out",
		"-v /work/relative:/x":                    "a symlink leads out",
		"-v /work/covered:/x":                     "a symlink leads out",
		"-v /work/../etc:/x":                      "read on the server",
		"-v /workshop:/x":                         "read on the server",
		"-v /anonymous/t:/x":                      "read on the server",
		"-v /anonymous:/x":                        "holds the mount",
		"-v /work/conf/new:/x":                    "does not exist",
		"--mount type=bind,src=/work/none,dst=/x": "does not exist",
	} {
		j.sibling("--name "+name+" "+flags, "true").Fails(t, want)
	}
	alice.Refused(t, "read on the server", "create", "--name", name, "-v", "/work:/x", testbed.Image)
	gate.Engine.NeverSaw(t, "name=ns-"+alice.Name+"__"+name) // the plain name is in the bodies of the test's own execs
}

func TestAJobPassesOnOnlyItsPartOfAMirror(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	project := testbed.Files(t, map[string]string{"job/src/main": "code", "job/later/file": "", "other/secret": ""})
	name := testbed.Name("alice")
	alice := offerPaths(t, tenant{gate.AddUser(t, name), "ns-" + name + "__"}, project+"/job")
	alice.fill(t, gate, project)
	j := startJob(t, gate, alice.Client, "-v", socketBind, "-v", project+"/job:/job")
	link := func(name string) {
		j.raw.Docker(t, "exec", j.id, "sh", "-c", "rm -rf /job/"+name+"; busybox ln -s ../other /job/"+name)
	}

	wantLines(t, "the job's folder", j.sibling("-v /job/src:/s", "cat /s/main").OK(t), "code")
	link("out")
	j.sibling("-v /job/out:/s", "true").Fails(t, "a symlink leads out")
	j.docker("create", "--name", "later", "-v", "/job/later:/s", testbed.Image, "true").OK(t)
	link("later")
	j.docker("start", "later").Fails(t, "now passes a symlink")

	inside := testbed.NewClient(t, "unix://"+j.folder(t)+"/docker.sock", "")
	reply := inside.Do(t, "POST", connectwire.MirrorPath, "", connectwire.MachineHeader+":"+ownMachine)
	wantReply(t, reply, http.StatusForbidden, "through a container's socket")
}

// The image keeps its state in a volume, whose path differs for the daemon.
func TestSocketsAreOnByDefaultForAGatewayInAContainer(t *testing.T) {
	t.Parallel()
	outside := testbed.SharedGateway(t)
	raw := outside.Engine.Raw(t)
	serve := func(state string) *testbed.Client {
		name := testbed.Name("gateway")
		address := "127.0.0.1:" + testbed.Port()
		t.Cleanup(func() { raw.Try(t, "rm", "--force", "--volumes", name) })
		raw.Docker(t, "run", "--detach", "--name", name, "--network", "host", state, "-v", outside.Binary+":/dockgate:ro",
			"-v", outside.Engine.Socket+":"+daemonSocket, "-e", "DOCKGATE_DIR=/state", "-e", "DOCKGATE_LISTEN="+address,
			testbed.Image, "/dockgate", "serve")
		testbed.Eventually(t, "the gateway", func() bool { return strings.Contains(raw.Try(t, "logs", name).Stderr, "serving") })
		raw.Docker(t, "exec", name, "/dockgate", "user", "add", "ci", "--role", "edit", "--host-wide")
		bundle := testbed.Files(t, nil)
		raw.Docker(t, "cp", name+":/state/users/ci", bundle)
		return testbed.NewClient(t, "tcp://"+address, filepath.Join(bundle, "ci"))
	}
	run := []string{"run", "--rm", "--network", "none", "-v", socketBind, testbed.Image, "test", "-S", daemonSocket}
	serve("--volume=/state").Docker(t, run...)
	serve("--workdir=/state").Refused(t, "does not see the gateway's folder", run...)
}
