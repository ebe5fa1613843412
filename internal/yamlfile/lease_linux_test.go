package yamlfile

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// The kernel sends the reader SIGIO, which would end a program that did not catch it.
func TestAWriterWaitsForTheReadAndBothGoOn(t *testing.T) {
	path := filepath.Join(t.TempDir(), "p.yaml")
	if err := os.WriteFile(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	leased := func() bool {
		lease, err := unix.FcntlInt(file.Fd(), unix.F_GETLEASE, 0)
		return err == nil && lease == unix.F_RDLCK
	}
	if !excludeWriters(file) || !leased() {
		t.Skip("this file system has no leases")
	}
	written := make(chan error, 1)
	go func() { written <- os.WriteFile(path, []byte("new"), 0o600) }()
	for leased() { // until the writer asks for the file
		time.Sleep(time.Millisecond)
	}
	if data, err := ReadAll(file); string(data) != "old" {
		t.Errorf("read %q: %v", data, err)
	}
	if closeErr, writeErr := file.Close(), <-written; closeErr != nil || writeErr != nil {
		t.Error(closeErr, writeErr)
	}
}
