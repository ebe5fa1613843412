//go:build dist

// Package dist follows each route of docs/reference/install.md, outside the checkout. Run it with `make dist-test`.
package dist

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func artifact(t *testing.T, system, suffix string) string {
	t.Helper()
	found, err := filepath.Glob(testbed.RepoFile("dist/dockgate_*_" + system + runtime.GOARCH + suffix))
	if err != nil || len(found) != 1 {
		t.Fatalf("want one %s from `make dist`, found %q", suffix, found)
	}
	return found[0]
}

func unpackArchive(t *testing.T) string {
	t.Helper()
	dir := testbed.Files(t, nil)
	testbed.Command("tar", "--strip-components=1", "-xf", artifact(t, "linux_", ".tar.gz")).In(dir).OK(t)
	return dir
}

// useBundle builds and runs an image as the bundle's user. Unless that is an administrator, the
// gateway spools the first build's context and starts a frontend for the second.
func useBundle(t *testing.T, address, bundle string) {
	t.Helper()
	user, image := testbed.NewClient(t, "tcp://"+address, bundle), testbed.Name("app")
	user.Command("build", "--tag", image, "-").WithStdin("FROM busybox\n").WithEnv("DOCKER_BUILDKIT=0").OK(t)
	user.Command("build", "--tag", image, "-").WithStdin("FROM " + image + "\nCMD echo installed\n").OK(t)
	if got := user.Docker(t, "run", "--rm", image); got != "installed" {
		t.Errorf("got %q", got)
	}
}

func serveAndUse(t *testing.T, binary string) {
	t.Helper()
	dir, address := testbed.Files(t, nil), "127.0.0.1:"+testbed.Port()
	testbed.Command(binary, "serve", "--dir", "state", "--listen", address, "--upstream", "unix://"+testbed.SharedEngine(t).Socket).
		In(dir).Start(t).WaitFor(t, "serving")
	useBundle(t, address, dir+"/state/users/admin")
}

func TestArchive(t *testing.T) {
	testbed.Command("sha256sum", "--check", "SHA256SUMS").In(testbed.RepoFile("dist")).OK(t)
	serveAndUse(t, unpackArchive(t)+"/dockgate")
}

func TestGoInstallFromAClone(t *testing.T) {
	dir := testbed.Files(t, nil)
	install := exec.Command("sh", "-ec", `git clone --quiet "$0" src; cd src; GOBIN=$1 go install -trimpath ./cmd/dockgate`, testbed.RepoFile(""), dir)
	install.Dir, install.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	serveAndUse(t, dir+"/dockgate")
}

func TestImageUnderCompose(t *testing.T) {
	engine := testbed.SharedEngine(t)
	raw, dir := engine.Raw(t), unpackArchive(t)
	testbed.Command("cp", testbed.RepoFile("Dockerfile"), testbed.RepoFile("configs/compose.yaml"), dir).OK(t)
	raw.Command("build", "--build-context", "binary=.", "--tag", "dockgate", ".").In(dir).OK(t)
	raw.Command("compose", "up", "--detach").WithEnv("DOCKER_SOCKET="+engine.Socket, "DOCKER_GID=0").In(dir).OK(t)
	raw.Command("logs", "--follow", "dockgate").Start(t).WaitFor(t, "serving")
	if got := raw.Docker(t, "top", "dockgate", "-o", "pid,uid"); !strings.HasSuffix(got, "65532") {
		t.Errorf("the gateway runs as:\n%s", got)
	}
	raw.Docker(t, "exec", "dockgate", "dockgate", "user", "add", "ops", "--role", "edit", "--host-wide")
	raw.Docker(t, "cp", "dockgate:/var/lib/dockgate/users/ops", dir)
	useBundle(t, "localhost:2376", dir+"/ops")
}

func TestDebUnderSystemd(t *testing.T) {
	engine := testbed.SharedEngine(t)
	raw, dir := engine.Raw(t), testbed.Files(t, nil)
	testbed.Command("sh", "-c", "tar -c . | docker import - debian").In(testbed.CachePath(t, "systemd")).WithEnv(raw.Env()...).OK(t)
	// Not privileged: systemd gets what it needs to sandbox a unit, and no say in the kernel's settings.
	raw.Docker(t, "run", "--detach", "--name", "machine", "--cap-add", "SYS_ADMIN", "--security-opt", "apparmor=unconfined",
		"--cgroupns", "private", "--tmpfs", "/run", "--env", "container=docker", "--publish", "127.0.0.1:12376:2376",
		"--volume", engine.Socket+":/srv/docker.sock", "--volume", artifact(t, "", ".deb")+":/srv/dockgate.deb:ro",
		"debian", "sh", "-c", "rm /lib/systemd/system/docker.s*; umount -R /sys/fs/cgroup; exec /lib/systemd/systemd --unit=basic.target")
	shell := func(script string) *testbed.Cmd { return raw.Command("exec", "machine", "sh", "-ec", script) }
	logged := func(text string, times int) {
		t.Helper()
		testbed.Eventually(t, "the journal to say "+text, func() bool { return strings.Count(shell("journalctl -u dockgate").Run(t).Stdout, text) >= times })
	}
	testbed.Eventually(t, "systemd to start", func() bool { return shell("systemctl is-active basic.target").Run(t).Code == 0 })

	shell("ln -s /srv/docker.sock /run/docker.sock; dpkg --install /srv/dockgate.deb; systemctl is-enabled dockgate").OK(t)
	logged("serving", 1)
	shell(`sed -i 's/^#DOCKGATE/DOCKGATE/' /etc/default/dockgate; dpkg --install /srv/dockgate.deb`).OK(t) // an upgrade restarts it
	logged("serving", 2)
	// The gateway has followed its new settings, and now the socket unit does.
	shell("systemctl stop dockgate.socket; systemctl restart dockgate").OK(t)
	logged("serving", 3)
	shell("systemctl show -p Listen dockgate.socket | grep :9376; systemctl is-enabled dockgate.socket").OK(t)
	// A client who comes while the service is down waits for it.
	shell("systemctl stop dockgate").OK(t)
	raw.Docker(t, "cp", "machine:/var/lib/dockgate/users/admin", dir)
	testbed.NewClient(t, "tcp://localhost:12376", dir+"/admin").Docker(t, "version")
	shell(`grep 'CapEff:.0*$' /proc/$(systemctl show --value -p MainPID dockgate)/status; systemctl reload dockgate`).OK(t)
	logged("reloaded policy", 1)
	shell("dockgate user add ops --role edit --host-wide").OK(t)
	raw.Docker(t, "cp", "machine:/var/lib/dockgate/users/ops", dir)
	useBundle(t, "localhost:12376", dir+"/ops")

	shell("dockgate audit --user ops | grep builds; dpkg --purge dockgate; test -e /var/lib/dockgate/pki/ca.pem").OK(t)
	shell("systemctl is-active dockgate dockgate.socket").Fails(t, "inactive")
}
