// Package decompress reads what the daemon would decompress, in bounded memory and without running
// another program. The daemon's own reader does neither.
package decompress

import (
	"bufio"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/moby/go-archive/compression"
)

// maxWindow is the memory that a stream may ask for. It is enough for "xz -9" and "zstd -19".
const maxWindow = 64 << 20

// ErrWindow is the error of reading a stream that asks for more memory than that.
var ErrWindow = fmt.Errorf("its compression needs a window larger than the limit of %d MiB; compress it with a lower level", maxWindow>>20)

// Stream returns what in decompresses to, or its own bytes if it is not gzip, bzip2, xz or zstd.
// The reader holds nothing that needs closing.
func Stream(in io.Reader) (io.Reader, error) {
	const magicSize = 10
	source := bufio.NewReaderSize(in, 32<<10)
	start, err := source.Peek(magicSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	var plain io.Reader
	switch compression.Detect(start) {
	case compression.Gzip:
		return gzip.NewReader(source)
	case compression.Bzip2:
		return bzip2.NewReader(source), nil
	case compression.Xz:
		plain, err = xz.NewReader(source, maxWindow)
	case compression.Zstd: // without concurrency it starts no goroutine
		plain, err = zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxWindow))
	default:
		return source, nil
	}
	return windowed{plain}, explain(err)
}

type windowed struct{ io.Reader }

func (w windowed) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	return n, explain(err)
}

func explain(err error) error {
	if errors.Is(err, xz.ErrMemlimit) || errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		return ErrWindow
	}
	return err
}
