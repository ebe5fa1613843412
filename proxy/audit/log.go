//go:build !windows

package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"dockgate/engine"
	"dockgate/internal/flood"
)

// patience is how long an event waits behind a write that is stuck, as on a pipe that nobody reads.
const patience = 2 * time.Second

// A flood of refusals must not fill the disk, as that would stop everyone's writes.
const (
	floodRate  = 10 // events a second, for each user
	floodBurst = 1000
)

var errStuck = errors.New("the audit log is not taking data")

// Log writes events, each with one system call and no buffer. It is safe for concurrent use.
type Log struct {
	// Recent, if set before the first write, gets a copy of each event.
	Recent *Recent

	path  string
	reads bool

	turn    chan struct{} // a lock that can time out; it guards the next three
	out     io.WriteCloser
	torn    bool // the last line was cut short
	failing bool

	flood    flood.Gate
	repeats  repeats
	failures atomic.Int64
}

// Open opens the log at path for appending. With reads, it also records plain reads.
func Open(path string, reads bool) (*Log, error) {
	l := &Log{path: path, reads: reads, turn: make(chan struct{}, 1), flood: flood.Gate{Rate: floodRate, Burst: floodBurst}}
	if path == Stdout {
		l.out = os.Stdout
		return l, nil
	}
	return l, l.open()
}

func (l *Log) open() error {
	// Without O_NONBLOCK, a named pipe with no reader would block for ever.
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o600)
	if err == nil {
		l.out = file
		l.torn = endsMidLine(file)
	}
	return err
}

// endsMidLine reports whether an earlier run was cut off while it wrote to file.
func endsMidLine(file *os.File) bool {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return false
	}
	var last [1]byte
	if reader, err := os.Open(file.Name()); err == nil {
		_, _ = reader.ReadAt(last[:], info.Size()-1) // In doubt, an empty line does no harm.
		_ = reader.Close()
	}
	return last[0] != '\n'
}

// Covers reports whether allowed calls on route are recorded. Refusals always are.
func (l *Log) Covers(route *engine.Route) bool {
	return l.reads || !route.Reads() || route.Has(engine.Sensitive)
}

// CoversReads reports whether plain reads are recorded.
func (l *Log) CoversReads() bool { return l.reads }

// Write appends e. After an error the call that it describes must not go ahead.
func (l *Log) Write(e *Event) error {
	var line bytes.Buffer
	line.WriteByte('\n') // sent only to end a torn line
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(e)
	if err == nil {
		err = l.locked(func() error { return l.report(l.append(line.Bytes())) })
	}
	if err != nil {
		l.failures.Add(1)
	} else if l.Recent != nil {
		l.Recent.add(e, line.Bytes())
	}
	return err
}

// WriteOrSkip is Write for events that user can cause at will. It counts those that it skips in
// the user's next.
func (l *Log) WriteOrSkip(user string, event func() *Event) error {
	skipped, pass := l.flood.Pass(user)
	if !pass {
		return nil
	}
	e := event()
	if skipped > 0 {
		e.Annotations[SkippedKey] = strconv.FormatInt(skipped, 10)
	}
	return l.Write(e)
}

// Failures counts the events that could not be written.
func (l *Log) Failures() int64 { return l.failures.Load() }

func (l *Log) append(line []byte) error {
	if l.out == nil {
		if err := l.open(); err != nil {
			return err
		}
	}
	if !l.torn {
		line = line[1:]
	}
	written, err := l.out.Write(line)
	if written > 0 {
		l.torn = line[written-1] != '\n'
	}
	return err
}

// report logs the start and the end of an outage, not each event in it.
func (l *Log) report(err error) error {
	if err != nil && !l.failing {
		slog.Error("cannot write the audit log; the calls that it records are refused", "error", err)
	} else if err == nil && l.failing {
		slog.Info("the audit log works again")
	}
	l.failing = err != nil
	return err
}

func (l *Log) locked(use func() error) error {
	select {
	case l.turn <- struct{}{}:
	case <-time.After(patience):
		return errStuck
	}
	defer func() { <-l.turn }()
	return use()
}

// Reload reopens the file, for log rotation. If that fails, each Write tries again: going on with
// the old file would lose events once it is deleted.
func (l *Log) Reload() error {
	if l.path == Stdout {
		return nil
	}
	return l.locked(func() (err error) {
		if l.out != nil {
			err = l.out.Close()
		}
		l.out = nil
		return errors.Join(err, l.open())
	})
}
