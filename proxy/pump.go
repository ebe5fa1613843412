package proxy

import (
	"errors"
	"io"
	"sync"
)

const (
	idleBuffer = 2 << 10
	busyBuffer = 256 << 10
)

var busyBuffers = sync.Pool{New: func() any { return new([busyBuffer]byte) }}

// flowing is a reader that can tell whether more data has already arrived.
type flowing interface{ Flowing() bool }

// pump hands everything in source to emit as it arrives, and returns the error that ended it,
// which is io.EOF after the last data. It waits with a small buffer, and takes a large one only
// to gather what is there already: so idle streams are cheap, and busy ones make few system calls.
func pump(source io.Reader, emit func(data []byte, last bool) error) error {
	if whole, ok := source.(interface{ Bytes() []byte }); ok {
		return emit(whole.Bytes(), true)
	}
	small := make([]byte, idleBuffer)
	ready, canTell := source.(flowing)
	for {
		n, err := source.Read(small)
		var failed error
		if canTell && err == nil && n == len(small) {
			large := busyBuffers.Get().(*[busyBuffer]byte)
			for copy(large[:], small); err == nil && n < len(large) && ready.Flowing(); {
				var more int
				more, err = source.Read(large[n:])
				n += more
			}
			failed = emitUnlessBroken(emit, large[:n], err)
			busyBuffers.Put(large)
		} else if failed = emitUnlessBroken(emit, small[:n], err); n == len(small) && n < busyBuffer/8 {
			small = make([]byte, busyBuffer/8)
		}
		if failed != nil {
			return failed
		}
		if err != nil {
			return err
		}
	}
}

func emitUnlessBroken(emit func([]byte, bool) error, data []byte, err error) error {
	last := errors.Is(err, io.EOF)
	if len(data) == 0 && !last {
		return nil
	}
	return emit(data, last)
}
