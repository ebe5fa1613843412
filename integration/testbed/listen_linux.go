package testbed

import (
	"errors"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// InContainer calls open in the network namespace of a running container. The sockets that it opens
// stay there, so a test can be that container's server.
func (c *Client) InContainer(t testing.TB, container string, open func() error) {
	t.Helper()
	Check(t, inNetwork("/proc/"+c.Docker(t, "inspect", "--format", "{{.State.Pid}}", container)+"/ns/net", open))
}

// inNetwork calls open in the network namespace at path.
func inNetwork(path string, open func() error) error {
	network, err := os.Open(path)
	if err != nil {
		return err
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so the thread ends with the goroutine
		err := unix.Setns(int(network.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			err = open()
		}
		done <- err
	}()
	return errors.Join(<-done, network.Close())
}
