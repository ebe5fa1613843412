package connect

import (
	"context"
	"fmt"
	"net"
	"os"

	"github.com/docker/go-units"

	"dockgate/filesync"
)

// connKey is the key of a local request's connection in its context.
type connKey struct{}

// progressLine shows a transfer on the terminal of the program that waits for it. The Engine API
// has no way to report during a start.
type progressLine struct {
	request  context.Context
	terminal *os.File // nil if it has none, or before the first show
	sought   bool
}

// DescribeProgress words a transfer.
func DescribeProgress(p filesync.Progress) string {
	done, total := units.HumanSize(float64(p.Bytes)), units.HumanSize(float64(p.TotalBytes))
	return fmt.Sprintf("%d of %d files, %s of %s", p.Files, p.TotalFiles, done, total)
}

const eraseLine = "\r\x1b[K"

func (l *progressLine) show(p filesync.Progress) {
	if p.TotalFiles == 0 {
		return
	}
	if conn, ok := l.request.Value(connKey{}).(*net.UnixConn); ok && !l.sought {
		l.sought = true
		l.terminal = openTerminalOf(conn)
	}
	if l.terminal != nil {
		fmt.Fprint(l.terminal, eraseLine+"dockgate: synchronizing "+DescribeProgress(p)+"\r")
	}
}

func (l *progressLine) clear() {
	if l.terminal != nil {
		fmt.Fprint(l.terminal, eraseLine)
		_ = l.terminal.Close() // nothing is buffered
	}
}
