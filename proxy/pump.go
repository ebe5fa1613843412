package proxy

import (
	"errors"
	"io"
	"sync"

	"dockgate/internal/budget"
	"dockgate/internal/socket"
)

const (
	idleSize = 2 << 10
	// steadySize is for a busy source that cannot tell whether more has arrived.
	steadySize = 32 << 10
)

var (
	idleBuffers = sync.Pool{New: func() any { return new([idleSize]byte) }}
	busyBuffers = sync.Pool{New: func() any { return new([socket.BusySize]byte) }}
)

// flowing is a reader that can tell whether more data has already arrived.
type flowing interface{ Flowing() bool }

// finite is a reply whose end is on its way, and so is worth waiting for.
type finite struct{ io.Reader }

func (finite) Flowing() bool { return true }

// pump hands everything in source to emit as it arrives, and returns the error that ended it,
// which is io.EOF after the last data. It waits with a small buffer, and takes a large one only
// to gather what is there already: so idle streams are cheap, and busy ones make few system calls.
// The larger buffers are spare memory of ledger.
func pump(ledger *budget.Ledger, source io.Reader, emit func(data []byte, last bool) error) error {
	if whole, ok := source.(interface{ Bytes() []byte }); ok {
		return emit(whole.Bytes(), true)
	}
	idle := idleBuffers.Get().(*[idleSize]byte)
	defer idleBuffers.Put(idle)
	ready, canTell := source.(flowing)
	for buffer := idle[:]; ; {
		n, err := source.Read(buffer)
		data := buffer[:n]
		var busy *[socket.BusySize]byte
		switch {
		case err != nil || n < len(buffer):
		case canTell && ready.Flowing() && ledger.CanSpare(socket.BusySize):
			ledger.AddSpare(socket.BusySize)
			busy = busyBuffers.Get().(*[socket.BusySize]byte)
			for copy(busy[:], data); err == nil && n < len(busy) && ready.Flowing(); {
				var more int
				more, err = source.Read(busy[n:])
				n += more
			}
			data = busy[:n]
		case n == idleSize && ledger.CanSpare(steadySize):
			ledger.AddSpare(steadySize)
			buffer = make([]byte, steadySize)
		}
		if last := errors.Is(err, io.EOF); n > 0 || last {
			if failed := emit(data, last); failed != nil {
				err = failed
			}
		}
		if busy != nil {
			busyBuffers.Put(busy)
			ledger.AddSpare(-socket.BusySize)
		}
		if err != nil {
			return err
		}
	}
}
