// Package decompress reads what the daemon would decompress, in bounded memory and without running
// another program. The daemon's own reader does neither.
package decompress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/moby/go-archive/compression"

	"dockgate/internal/budget"
)

// maxWindow is the memory that a stream may ask for. It is enough for "xz -9" and "zstd -19".
const maxWindow = 64 << 20

// ErrWindow is the error of reading a stream that asks for more memory than that.
var ErrWindow = fmt.Errorf("its compression needs a window larger than the limit of %d MiB; compress it with a lower level", maxWindow>>20)

var errWindowGrew = errors.New("a later part of it needs a larger window than the first; compress it in one piece")

// Open returns what in decompresses to, or its own bytes if it is not gzip, bzip2, xz or zstd.
// The memory for that is reserved from the budget of ctx, until the result is closed or read to its end.
func Open(ctx context.Context, in io.Reader) (io.ReadCloser, error) {
	source := bufio.NewReaderSize(in, 32<<10)
	start, err := source.Peek(headerSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	format, compressed := formats[compression.Detect(start)]
	if !compressed {
		return io.NopCloser(source), nil
	}
	s := &stream{window: format.window(start)}
	if s.window > maxWindow {
		return nil, ErrWindow
	}
	s.memory, err = budget.Reserve(ctx, budget.Memory, s.window+format.tables, "decompressing "+format.name)
	if err != nil {
		return nil, err
	}
	s.plain, err = format.open(source, s.window)
	if err != nil {
		return nil, s.end(err)
	}
	return s, nil
}

// stream is a decoder with the memory that it has reserved.
type stream struct {
	plain  io.Reader
	window int64
	memory budget.Reservation
	err    error
}

func (s *stream) Read(p []byte) (int, error) {
	if s.err != nil {
		return 0, s.err
	}
	n, err := s.plain.Read(p)
	if err != nil {
		err = s.end(err)
	}
	return n, err
}

func (s *stream) Close() error {
	_ = s.end(fs.ErrClosed) // it is for later reads
	return nil
}

// end drops the decoder, and returns the error that reads give from now on.
func (s *stream) end(err error) error {
	s.plain = nil
	s.memory.Release()
	s.err = explain(err)
	if errors.Is(s.err, ErrWindow) && s.window < maxWindow {
		s.err = errWindowGrew
	}
	return s.err
}

func explain(err error) error {
	if errors.Is(err, xz.ErrMemlimit) || errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return ErrWindow
	}
	return err
}
