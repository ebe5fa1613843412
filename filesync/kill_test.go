//go:build linux

package filesync

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const stateVariable, volumeVariable = "FILESYNC_TEST_STATE", "FILESYNC_TEST_VOLUME"

// A child process runs both ends, and is killed while the files change.
func TestKillLosesNothing(t *testing.T) {
	if state := os.Getenv(stateVariable); state != "" {
		local, err := Open(state, Options{Home: state})
		must(t, err)
		near, far := socketPair(t)
		go func() { _ = Serve(context.Background(), os.Getenv(volumeVariable), far) }()
		t.Fatal(local.Run(context.Background(), near))
	}
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 0))
	p := synced(t, "user/", "", "container/", "", "both/", "")
	p.disconnect()
	must(t, p.Close())
	last := map[string]string{}
	for round := range *seeds {
		child := exec.Command(os.Args[0], "-test.run=^TestKillLosesNothing$", "-test.timeout=2m")
		child.Env = append(os.Environ(), stateVariable+"="+p.state, volumeVariable+"="+p.volume)
		must(t, child.Start())
		t.Cleanup(func() { _ = child.Process.Kill() })
		started := fmt.Sprint("both/started", round)
		write(t, p.here, started, "1")
		eventually(t, "the child works", func() bool { return read(p.there+"/"+started) == "1" })
		for step := range 10 + random.IntN(60) {
			for dir, side := range map[string]string{"user": p.here, "container": p.there} {
				name := fmt.Sprint(dir, "/", step%20)
				last[name] = fmt.Sprint(round, step)
				write(t, side, name, last[name])
			}
			change(random, p.here+"/both", fmt.Sprint("here", round, step))
			change(random, p.there+"/both", fmt.Sprint("there", round, step))
			time.Sleep(time.Millisecond)
		}
		must(t, child.Process.Kill())
		_ = child.Wait()
	}
	p.open()
	p.connect()
	p.sync()
	if diff := cmp.Diff(contents(t, p.here), contents(t, p.there)); diff != "" {
		t.Errorf("the sides differ:\n%s%v", diff, p.Status().Refused)
	}
	// Only one side wrote each of these, so a conflict would be our own doing.
	got := contents(t, p.here)
	for name := range contents(t, p.here+"/both") {
		delete(got, "both/"+name)
	}
	if diff := cmp.Diff(last, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}
