package proxy

import (
	"context"
	"net"
	"os"
	"time"
)

// Recover starts to undo what an earlier run left half-way when it was killed. It is called before
// the first request. No two live gateways have the same host name and listen at the same address,
// so those tell this one's work from another's.
func (g *Gateway) Recover(ctx context.Context, listening net.Addr) error {
	host, err := os.Hostname()
	if err == nil {
		g.namespaces.ImageStore().Upgrade(ctx, host+" "+listening.String())
	}
	g.namespaces.ImageStore().WatchHost(ctx)
	g.recoverJournal(ctx)
	g.watchDisk(ctx)
	go g.namespaces.Tend(ctx)
	go g.namespaces.TendMirrors(ctx)
	go g.namespaces.Cgroups().Tend(ctx)
	go func() {
		for tick := time.Tick(recoverEvery); ; {
			select {
			case <-tick:
				g.recoverJournal(ctx)
			case <-ctx.Done():
				return
			}
		}
	}()
	return err
}

const (
	// recoverEvery is how often the journal is read for work that was abandoned, or that could
	// not be repaired while the daemon was down.
	recoverEvery = 2 * time.Second
	// recoverTimeout keeps a daemon that does not answer from delaying the start for long.
	recoverTimeout = 15 * time.Second
)

func (g *Gateway) recoverJournal(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, recoverTimeout)
	defer cancel()
	if err := g.journal.Recover(ctx); err != nil {
		g.log.Warn("cannot yet finish or undo interrupted work", "error", err)
	}
}
