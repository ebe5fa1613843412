package audit

import (
	"context"
	"errors"
	"io"
	"os"
	"time"
)

const followEvery = 100 * time.Millisecond

// Follow reads the file at path as it grows, through rotation and truncation, until ctx ends.
func Follow(ctx context.Context, path string) (io.ReadCloser, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return &follower{ctx: ctx, file: file}, nil
}

type follower struct {
	ctx    context.Context
	file   *os.File
	offset int64
}

func (f *follower) Close() error { return f.file.Close() }

func (f *follower) Read(p []byte) (int, error) {
	for {
		// Asked before reading: once the next file has data, this one has had its last line.
		replaced, err := f.replaced()
		if err != nil {
			return 0, err
		}
		n, err := f.file.ReadAt(p, f.offset)
		f.offset += int64(n)
		if n > 0 {
			return n, nil
		} else if !errors.Is(err, io.EOF) {
			return 0, err
		}
		if replaced {
			next, err := os.Open(f.file.Name())
			if err != nil {
				return 0, err
			}
			_ = f.file.Close() // It was only read.
			f.file = next
			f.offset = 0
			continue
		}
		select {
		case <-f.ctx.Done():
			return 0, io.EOF
		case <-time.After(followEvery):
		}
	}
}

// replaced reports whether the writer has moved on to a new file, and rewinds a truncated one.
func (f *follower) replaced() (bool, error) {
	open, err := f.file.Stat()
	if err != nil {
		return false, err
	}
	if open.Size() < f.offset {
		f.offset = 0
	}
	named, err := os.Stat(f.file.Name())
	return err == nil && !os.SameFile(open, named) && named.Size() > 0, nil
}
