//go:build linux

package filesync

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var seeds = flag.Int("seeds", 12, "how many random histories to try")

// cutConn breaks after a number of bytes have been written.
type cutConn struct {
	net.Conn
	left int
}

func (c *cutConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data[:min(len(data), c.left)])
	c.left -= n
	if c.left == 0 {
		return n, io.ErrClosedPipe
	}
	return n, err
}

// Each round changes both sides, and then breaks the link or loses the end of the state file, as a kill
// does. Every version that a side held and had not passed on must be in the project at the end of the round.
func TestRandomHistoriesLoseNothing(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			p := synced(t)
			for round := range 8 {
				p.disconnect()
				written := map[string]bool{}
				for _, side := range []string{p.here, p.there} {
					before := versions(t, side)
					for step := range 6 {
						change(random, side, fmt.Sprint(round, step, len(side)))
					}
					for version := range versions(t, side) {
						written[version] = written[version] || !before[version]
					}
				}
				agreed := stat(t, p.state+"/agreed").Size
				p.wrap = func(conn net.Conn) io.ReadWriteCloser { return &cutConn{conn, 1 + random.IntN(2000)} }
				p.connect()
				go func(l *Local, cancel func()) { _ = l.Download(t.Context()); cancel() }(p.Local, p.cancel)
				p.sessions.Wait()
				must(t, p.Close())
				must(t, os.Truncate(p.state+"/agreed", agreed+random.Int64N(stat(t, p.state+"/agreed").Size-agreed+1)))
				p.wrap = nil
				p.open()
				p.connect()
				p.sync()
				if diff := cmp.Diff(contents(t, p.here), contents(t, p.there)); diff != "" {
					t.Fatalf("round %d: the sides differ:\n%s%v", round, diff, p.Status().Refused)
				}
				kept := versions(t, p.here)
				for version, isNew := range written {
					if isNew && !kept[version] {
						t.Fatalf("round %d: %q is gone", round, version)
					}
				}
			}
		})
	}
}

func versions(t testing.TB, dir string) map[string]bool {
	found := map[string]bool{}
	for _, content := range contents(t, dir) {
		found[content] = true
	}
	delete(found, "")
	return found
}

// change tries one random change. Many fail, which is no matter.
func change(random *rand.Rand, dir, version string) {
	pick := func() string {
		name := dir
		for range 1 + random.IntN(3) {
			name += "/" + string(rune('a'+random.IntN(3)))
		}
		return name
	}
	name := pick()
	_ = os.MkdirAll(filepath.Dir(name), 0o755)
	switch random.IntN(6) {
	case 0:
		_ = os.RemoveAll(name)
	case 1:
		_ = os.Rename(name, pick())
	case 2:
		_ = os.RemoveAll(name)
		_ = os.Symlink("to "+version, name)
	default:
		_ = os.WriteFile(name, []byte(version), 0o644)
	}
}
