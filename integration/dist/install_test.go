//go:build dist

// Package dist follows each route of docs/reference/install.md, outside the checkout. Run it with `make dist-test`.
package dist

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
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
