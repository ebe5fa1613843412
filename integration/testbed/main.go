package testbed

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
)

// workVariable names the scratch folder, and tells the test binary that it is already in its namespaces.
const workVariable = "DOCKGATE_TEST_WORK"

var work = os.Getenv(workVariable)

// Main is a TestMain: it runs the tests in namespaces of their own. Without root or the
// cache it runs them in place, where each one that needs the testbed is skipped.
func Main(m *testing.M) { os.Exit(Isolate(m.Run)) }

// Isolate calls run in a copy of this process that has its own namespaces, and returns its exit code.
func Isolate(run func() int) int {
	if work != "" {
		return run()
	}
	if reason := unavailable(); reason != "" {
		announce("dockgate: skipping the tests that need a real Docker engine: " + reason)
		return run()
	}
	err := runIsolated()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return max(exit.ExitCode(), 1)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "testbed:", err)
		return 1
	}
	return 0
}

func unavailable() string {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return "they need root on Linux; run `sudo make test`"
	}
	if !cached("engine-28") {
		return "it is not in " + cache() + "; run `make test`"
	}
	return ""
}

// announce prefers the terminal, because `go test ./...` hides the output of a package that passes.
func announce(message string) {
	if os.WriteFile("/dev/tty", []byte(message+"\n"), 0) != nil {
		fmt.Println(message)
	}
}

func runIsolated() error {
	// The build may need the network, so it comes first.
	// The gateway runs its own binary as a container, so that must be static. The race detector
	// needs cgo, which leaves that to the C linker.
	const static = "-ldflags=-s -linkmode=external -extldflags=-static"
	build := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", raceEnabled()), static, "-o", binary(), "./cmd/dockgate")
	build.Dir = moduleRoot()
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building dockgate: %s\n%s", err.Error(), out)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.Command("setpriv", append([]string{"--pdeathsig", "TERM", script("isolate.sh"), self}, os.Args[1:]...)...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	// Ctrl-C reaches the tests too; stay until they have been cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT)
	return cmd.Run()
}

func raceEnabled() bool {
	info, _ := debug.ReadBuildInfo()
	return info != nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// SkipUnderRace skips a test that measures the gateway's memory, which the race detector multiplies.
// With Huge in its name, `make test` runs it without.
func SkipUnderRace(t testing.TB) {
	t.Helper()
	if raceEnabled() {
		t.Skip("the race detector's memory would be measured too")
	}
}

// Huge is the size of a transfer that must not show in the gateway's memory: 2 GiB, or 256 MiB
// under the race detector, which makes copying slow.
func Huge() int64 {
	if raceEnabled() {
		return 256 << 20
	}
	return 2 << 30
}

// FlatMiB is how far the gateway's memory may grow during a [Huge] transfer. The race detector
// multiplies the garbage between two collections by its shadow memory.
func FlatMiB() int {
	if raceEnabled() {
		return 160
	}
	return 64
}

// Require skips the test, or fails it in CI, unless the testbed and the named parts of the cache are there.
// Every constructor calls it.
func Require(t testing.TB, parts ...string) {
	t.Helper()
	var reason string
	if work == "" {
		reason = cmp.Or(unavailable(), "TestMain must call testbed.Main")
	}
	for _, part := range parts {
		if reason == "" && !cached(part) {
			reason = part + " is not in " + cache() + "; run integration/fetch.sh"
		}
	}
	switch {
	case reason == "":
		registerSources()
	case os.Getenv("CI") == "true":
		t.Fatal("no testbed: " + reason)
	default:
		t.Skip("no testbed: " + reason)
	}
}

// registerSources lists the module's folders, so that Go's test cache sees that the results depend on them.
var registerSources = sync.OnceFunc(func() {
	entries, _ := filepath.Glob(filepath.Join(moduleRoot(), "[a-z]*"))
	for _, entry := range entries {
		if filepath.Base(entry) != "bin" {
			_ = filepath.WalkDir(entry, func(_ string, _ fs.DirEntry, err error) error { return err })
		}
	}
})

// Binary returns the path of dockgate, built from this checkout, with the race detector if the tests have it.
func Binary(t testing.TB) string {
	t.Helper()
	Require(t)
	return binary()
}

func binary() string {
	if raceEnabled() {
		return filepath.Join(moduleRoot(), "bin", "test", "race", "dockgate")
	}
	return filepath.Join(moduleRoot(), "bin", "test", "dockgate")
}

// Tool returns the path of opa, traefik or prometheus.
func Tool(t testing.TB, name string) string {
	t.Helper()
	return filepath.Join(CachePath(t, "tools"), "bin", name)
}

// RepoFile returns the absolute path of a file in the checkout, such as "configs/examples".
func RepoFile(name string) string { return filepath.Join(moduleRoot(), name) }

var moduleRoot = sync.OnceValue(func() string {
	dir, _ := os.Getwd()
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
})

func script(name string) string { return RepoFile("integration/testbed/" + name) }

func cache() string {
	base, _ := os.UserCacheDir()
	return cmp.Or(os.Getenv("DOCKGATE_TEST_CACHE"), filepath.Join(base, "dockgate-test"))
}

func cached(part string) bool {
	_, err := os.Stat(filepath.Join(cache(), part, ".done"))
	return err == nil
}

func rootfs(version string) string { return filepath.Join(cache(), "engine-"+version) }

// CachePath returns the folder of one part of the cache, such as "systemd".
func CachePath(t testing.TB, part string) string {
	t.Helper()
	Require(t, part)
	return filepath.Join(cache(), part)
}
