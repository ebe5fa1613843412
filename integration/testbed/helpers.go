package testbed

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var names, ports atomic.Int64

// Name returns a name that no other test has and that is no part of another, such as "web0007".
// It suits users, namespaces and every kind of Docker object.
func Name(prefix string) string { return fmt.Sprintf("%s%04d", prefix, names.Add(1)) }

// Port returns a TCP port that no other test has, below the range that the kernel hands out.
func Port() string { return strconv.FormatInt(20000+ports.Add(1), 10) }

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually polls a condition, and fails the test if it does not come true.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	if !poll(condition) {
		t.Fatalf("waited %v for: %s", Patience, what)
	}
}

func poll(condition func() bool) bool {
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; !condition(); pause = min(pause*3/2, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

// Listening reports whether something accepts connections at a TCP address.
func Listening(address string) bool {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	return err == nil && conn.Close() == nil
}

// Files writes files, given by relative path, into a new folder, and returns the folder.
func Files(t testing.TB, files map[string]string) string {
	t.Helper()
	Require(t)
	dir := scratch(t, "files")
	for name, text := range files {
		writeFile(t, filepath.Join(dir, name), text)
	}
	return dir
}

// ServeUnix serves a scripted daemon or plugin until the test ends, and returns the path of its socket.
func ServeUnix(t testing.TB, handler http.Handler) string {
	t.Helper()
	path := filepath.Join(Files(t, nil), "server.sock")
	listener, err := net.Listen("unix", path)
	Check(t, err)
	server := &http.Server{Handler: handler, ReadHeaderTimeout: Patience}
	go func() { _ = server.Serve(listener) }() // ends with Close
	t.Cleanup(func() { _ = server.Close() })
	return path
}

// scratch makes a folder that lasts as long as the test binary. Its path is short enough for sockets.
func scratch(t testing.TB, prefix string) string {
	t.Helper()
	dir := filepath.Join(work, Name(prefix))
	Check(t, os.Mkdir(dir, 0o755))
	return dir
}

func writeFile(t testing.TB, path, text string) {
	t.Helper()
	Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Check(t, os.WriteFile(path, []byte(text), 0o644))
}

func containsAll(text string, parts []string) bool {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return false
		}
	}
	return true
}

// Shared is a fixture that the first test to ask makes for all. The zero value is ready to use.
type Shared[T any] struct {
	once  sync.Once
	value *T
}

// Get returns the fixture. The testing.TB that create receives drops Cleanup calls, so that what
// it starts lasts as long as the test binary; create must use Files and not TempDir.
func (s *Shared[T]) Get(t testing.TB, create func(testing.TB) *T) *T {
	t.Helper()
	Require(t)
	s.once.Do(func() { s.value = create(lasting{t}) })
	if s.value == nil {
		t.Fatal("a shared fixture did not start; see the first test that failed")
	}
	return s.value
}

// lasting is a test whose clean-ups never run.
type lasting struct{ testing.TB }

func (lasting) Cleanup(func()) {}
