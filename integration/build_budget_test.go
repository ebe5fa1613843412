package integration

import (
	"archive/tar"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	control "github.com/moby/buildkit/api/services/control"
	"google.golang.org/grpc"

	"dockgate/integration/testbed"
)

func TestAStalledContextLeavesRoomForAnothersBuild(t *testing.T) {
	t.Parallel()
	spool := t.TempDir()
	testbed.Require(t)
	testbed.Check(t, syscall.Mount("tmpfs", spool, "tmpfs", 0, "size=16m"))
	t.Cleanup(func() { testbed.Check(t, syscall.Unmount(spool, syscall.MNT_DETACH)) })
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"TMPDIR=" + spool}})
	greedy, other := buildUser(t, gate), buildUser(t, gate)
	upload := func(size int64) (*http.Response, error) {
		reader, writer := io.Pipe()
		t.Cleanup(func() { _ = writer.Close() })
		go func() {
			out := tar.NewWriter(writer)
			_ = out.WriteHeader(&tar.Header{Name: "large", Size: 1 << 30})
			_, _ = io.CopyN(out, endlessZeros{}, size) // and then it stalls
		}()
		return (&http.Client{Transport: greedy.HTTP.Transport}).Post(greedy.URL("/build"), "application/x-tar", reader)
	}

	reply, err := upload(15 << 20)
	testbed.Check(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	testbed.Check(t, err)
	if reply.StatusCode != http.StatusTooManyRequests || !strings.Contains(string(text), "a build context") {
		t.Errorf("a context that would fill the folder got %d %s", reply.StatusCode, text)
	}
	go func() { // It ends with the test.
		if stalled, err := upload(6 << 20); err == nil {
			stalled.Body.Close()
		}
	}()
	testbed.Eventually(t, "the context to be stored", func() bool {
		var disk syscall.Statfs_t
		return syscall.Statfs(spool, &disk) == nil && int64(disk.Blocks-disk.Bfree)*disk.Bsize > 5<<20
	})
	withClassic.build(t, other, markedImage).OK(t)
}

func TestUnreadBuildMessagesEndTheirTunnelAndNoOther(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Env: []string{"DOCKGATE_MEMORY=256MiB"}})
	greedy, other := buildUser(t, gate), buildUser(t, gate)
	tunnel := openTunnel(t, greedy)
	// The gateway reads one message of each call, and the rest of 400 MiB would wait in its buffers.
	filler := &control.BuildHistoryRequest{Ref: strings.Repeat("x", 1000)}
	var err error
	sent := 0
	for ; sent < 400 && err == nil; sent++ {
		var call grpc.ClientStream
		call, err = tunnel.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true},
			control.Control_ListenBuildHistory_FullMethodName)
		if err == nil {
			err = call.SendMsg(&control.BuildHistoryRequest{ActiveOnly: true})
		}
		for i := 0; i < 1000 && err == nil; i++ {
			err = call.SendMsg(filler)
		}
	}
	if err == nil || sent > 100 {
		t.Errorf("the gateway took %d MiB: %v", sent, err)
	}
	t.Logf("%d calls, and a peak of %d MiB", sent, peakMemoryMiB(t, gate.Process))
	withBuildKit.build(t, other, markedImage).OK(t)
}
