package decompress

import (
	"bytes"
	"compress/bzip2"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/moby/go-archive/compression"
)

// format is one kind of compression.
type format struct {
	name string
	// window reads from the first bytes how much history the decoder keeps. The decoder is held to
	// that, so a wrong reading cannot take memory that was not reserved.
	window func(start []byte) int64
	// tables is the decoder's other memory.
	tables int64
	open   func(in io.Reader, window int64) (io.Reader, error)
}

const (
	// headerSize is enough of a stream to tell its format and window.
	headerSize = 64
	// usualWindow covers the default levels of xz and zstd. It is the least that is reserved, as the
	// parts of a stream may differ in their windows.
	usualWindow = 8 << 20
)

var formats = map[compression.Compression]format{
	compression.Gzip: {name: "gzip", window: noWindow, tables: 128 << 10,
		open: func(in io.Reader, _ int64) (io.Reader, error) { return gzip.NewReader(in) }},
	compression.Bzip2: {name: "bzip2", window: noWindow, tables: 4 << 20,
		open: func(in io.Reader, _ int64) (io.Reader, error) { return bzip2.NewReader(in), nil }},
	compression.Xz: {name: "xz", window: xzWindow, tables: 256 << 10,
		open: func(in io.Reader, window int64) (io.Reader, error) { return xz.NewReader(in, uint32(window)) }},
	compression.Zstd: {name: "zstd", window: zstdWindow, tables: 2 << 20,
		open: func(in io.Reader, window int64) (io.Reader, error) {
			// Without concurrency it starts no goroutine, and so needs no closing.
			return zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(uint64(window)))
		}},
}

func noWindow([]byte) int64 { return 0 }

func zstdWindow(start []byte) int64 {
	var frame zstd.Header
	if frame.Decode(start) != nil || frame.Skippable {
		return maxWindow
	}
	window := frame.WindowSize
	if frame.SingleSegment {
		window = frame.FrameContentSize
	}
	return int64(min(max(window, usualWindow), maxWindow+1))
}

// xzWindow finds the LZMA2 filter in the header of the first block: its ID, the length 1, and a
// byte that gives the dictionary's size as a mantissa of one bit and an exponent.
func xzWindow(start []byte) int64 {
	const streamHeader, largestCode = 12, 40
	_, properties, _ := bytes.Cut(start[min(streamHeader, len(start)):], []byte{0x21, 1})
	if len(properties) == 0 || properties[0] > largestCode {
		return maxWindow
	}
	code := int64(properties[0])
	return max((2|code&1)<<(code/2+11), usualWindow)
}
