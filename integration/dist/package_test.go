//go:build dist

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

// machine is a Debian system under systemd, with the package in /srv/dist. It is a container, but
// has its engine's network, host name and /var/lib/dockgate, as a Docker host does.
type machine struct{ server }

func bootMachine(t *testing.T) *machine {
	t.Helper()
	engine := testbed.NewEngine(t, testbed.EngineOptions{})
	raw := engine.Raw(t)
	testbed.Command("sh", "-ec", `nsenter --mount --target "$(cat pid)" mount -t tmpfs none /var/lib`).In(filepath.Dir(engine.Socket)).OK(t)
	testbed.Command("sh", "-c", "tar -c . | docker import - debian").In(testbed.CachePath(t, "systemd")).WithEnv(raw.Env()...).OK(t)
	// Not privileged: systemd gets what it needs to sandbox a unit, and no say in the kernel's settings.
	raw.Docker(t, "run", "--detach", "--name", "machine", "--cap-add", "SYS_ADMIN", "--security-opt", "apparmor=unconfined",
		"--cgroupns", "private", "--network", "host", "--uts", "host", "--tmpfs", "/run", "--env", "container=docker", "--workdir", "/srv",
		"--volume", engine.Socket+":/srv/docker.sock", "--volume", testbed.RepoFile("dist")+":/srv/dist:ro",
		"--volume", "/var/lib/dockgate:/var/lib/dockgate",
		"debian", "sh", "-c", "rm /lib/systemd/system/docker.s*; umount -R /sys/fs/cgroup; exec /lib/systemd/systemd --unit=basic.target")
	m := &machine{server{engine: engine}}
	m.shell = func(script string) *testbed.Cmd {
		return raw.Command("exec", "--interactive", "machine", "sh", "-ec", script)
	}
	m.savePolicy = func(t *testing.T, name, text string) {
		m.shell("cat >/var/lib/dockgate/policy/" + name).WithStdin(text).OK(t)
	}
	testbed.Eventually(t, "systemd to start", func() bool { return m.shell("systemctl is-active basic.target").Run(t).Code == 0 })
	m.shell("ln -s /srv/docker.sock /run/docker.sock").OK(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(m.shell("journalctl -o cat -u dockgate -u dockgate.socket | grep -v '^{' | tail -n 60").Run(t).Output())
		}
	})
	return m
}

var install = "dpkg --install dist/dockgate_*_" + runtime.GOARCH + ".deb"

func (m *machine) journal(t *testing.T) string {
	t.Helper()
	return m.shell("journalctl -o cat -u dockgate").OK(t)
}

// logs runs a script, and waits until the service has logged text once more.
func (m *machine) logs(t *testing.T, text, script string) {
	t.Helper()
	before := strings.Count(m.journal(t), text)
	m.shell(script).OK(t)
	testbed.Eventually(t, "the journal to say "+text, func() bool { return strings.Count(m.journal(t), text) > before })
}

// bundle returns a copy of a user's certificates.
func (m *machine) bundle(t *testing.T, user string) string {
	t.Helper()
	dir := testbed.Files(t, nil)
	m.engine.Raw(t).Docker(t, "cp", "machine:/var/lib/dockgate/users/"+user, dir)
	return filepath.Join(dir, user)
}

func (m *machine) address() string { return m.engine.IP + ":2376" }

// refusesNobody runs a script that restarts the service, while a client calls it without a pause.
func (m *machine) refusesNobody(t *testing.T, client *testbed.Client, script string) {
	t.Helper()
	dir := testbed.Files(t, nil)
	calls := testbed.Command("sh", "-ec", "until [ -e stop ]; do docker ps; done; docker ps").WithEnv(client.Env()...).In(dir).Start(t)
	calls.WaitFor(t, "CONTAINER ID")
	m.logs(t, "serving", script)
	testbed.Check(t, os.WriteFile(filepath.Join(dir, "stop"), nil, 0o644))
	if result := calls.Wait(t); result.Code != 0 {
		t.Errorf("during %q: %s", script, result.Stderr)
	}
}

// wantQuietLog fails on each warning and error of the gateway. They tell of what it could not read, write or start.
func wantQuietLog(t *testing.T, log string) {
	t.Helper()
	for line := range strings.Lines(log) {
		if strings.Contains(line, "WARN") || strings.Contains(line, "ERROR") {
			t.Errorf("the gateway logged: %s", line)
		}
	}
}

func TestDebUnderSystemd(t *testing.T) {
	m := bootMachine(t)
	m.shell(strings.Replace(m.examples(t, "Install")[0], "amd64", runtime.GOARCH, 1)).OK(t)
	alice := m.setUpTeam(t)
	m.shell(`systemctl is-enabled dockgate; systemctl is-enabled dockgate.socket; cd /proc/$(systemctl show --value -p MainPID dockgate)
		grep 'CapEff:.0*$' status; grep ' / / ro,' mountinfo`).OK(t)
	m.shell(`test -e "$(systemctl show --value -p Documentation dockgate | sed s,file://,,)"; cd /usr/share/doc/dockgate/docs
		for page in *.md */*.md; do for link in $(grep -oP '\]\(\K[^)#:]+(?=[)#])' $page); do ls "$(dirname $page)/$link"; done; done`).OK(t)

	m.shell("dockgate user add ops --role edit --host-wide").OK(t)
	bundle := m.bundle(t, "ops")
	ops := testbed.NewClient(t, "tcp://"+m.address(), bundle)
	m.refusesNobody(t, ops, "systemctl restart dockgate")
	m.refusesNobody(t, ops, install)
	alice.AwaitPage(t, "8080", "changed")
	// A client who comes while the service is down waits for it.
	m.shell("systemctl stop dockgate").OK(t)
	ops.Docker(t, "version")
	m.logs(t, "reloaded policy", "systemctl reload dockgate")
	says(t, m.shell("journalctl -u dockgate -o cat | dockgate audit -").OK(t), "shop/carol")
	wantQuietLog(t, m.journal(t))

	// The gateway follows each setting that the file suggests, and then the socket unit does.
	m.logs(t, "serving", "sed -i 's/^#DOCKGATE/DOCKGATE/' /etc/default/dockgate; "+install)
	m.logs(t, "serving", "systemctl stop dockgate.socket; systemctl restart dockgate")
	m.shell("systemctl show -p Listen dockgate.socket | grep :9376; DOCKER_HOST=unix:///run/dockgate/docker.sock dockgate whoami").OK(t)
	useBundle(t, m.address(), bundle)

	m.shell("dockgate audit --user ops | grep builds; dpkg --purge dockgate; test -e /var/lib/dockgate/pki/ca.pem").OK(t)
	m.shell("systemctl is-active dockgate dockgate.socket").Fails(t, "inactive")
}

// packageOf returns the package of a released commit, as its own script makes it.
func packageOf(t *testing.T, commit string) string {
	t.Helper()
	dir := testbed.Files(t, nil)
	build := exec.Command("sh", "-ec", `git -C "$0" archive $1 | tar -x; sed -i "s/in amd64 arm64/in $2/" packaging/dist.sh; packaging/dist.sh`,
		testbed.RepoFile(""), commit, runtime.GOARCH)
	build.Dir, build.Env = dir, append(os.Environ(), "VERSION=0.0.0", "SOURCE_DATE_EPOCH=0", "TARGETS=linux/"+runtime.GOARCH)
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return filepath.Join(dir, "dist", "dockgate_0.0.0_"+runtime.GOARCH+".deb")
}

func TestDebUpgradesEachRelease(t *testing.T) {
	for _, commit := range testbed.Releases(t) {
		t.Run(commit[:7], func(t *testing.T) {
			released := packageOf(t, commit)
			m := bootMachine(t)
			m.engine.Raw(t).Docker(t, "cp", released, "machine:/srv/released.deb")
			m.logs(t, "serving", "dpkg --install released.deb")
			m.logs(t, "serving", "sed -i 's/^#DOCKGATE/DOCKGATE/' /etc/default/dockgate; systemctl restart dockgate")
			m.shell("dockgate init --host " + m.engine.IP + "; dockgate user add dave; dockgate grant dave use hostimages " + testbed.Image).OK(t)
			dave := testbed.NewClient(t, "tcp://"+m.address(), m.bundle(t, "dave"))
			service := dave.Sleeper(t, "--volume", "data:/data")
			dave.Docker(t, "exec", service, "touch", "/data/kept")

			m.logs(t, "serving", install)
			m.shell("systemctl is-enabled dockgate.socket; systemctl is-active dockgate.socket").OK(t)
			dave.Docker(t, "exec", service, "test", "-e", "/data/kept")
			m.refusesNobody(t, dave, "systemctl restart dockgate")
			useOwnFilesAndPorts(t, join(t, unpackArchive(t), m.shell("dockgate invite alice").OK(t)))
			wantQuietLog(t, m.journal(t))
		})
	}
}
