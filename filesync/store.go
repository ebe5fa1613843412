package filesync

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/moby/sys/atomicwriter"
)

// record is the state on which the two sides last agreed for one path.
type record struct {
	local, mirror entry
	sum           digest
	// sent and fetched are the content of a transfer that began later, and may have been completed.
	// They keep a crash from making our own write look like somebody's change.
	sent, fetched digest
	fromMirror    bool // a container wrote this version
	narrow        bool // it was uploaded for a read-only bind, so the mirror's copy is not writable
}

const (
	recordFromMirror flags = 1 << iota
	recordNarrow
)

// store holds the records, in memory and in a log that is only appended to. The log's end may be
// lost: a path whose record is too old looks changed on both sides, and is compared by content.
type store struct {
	name string

	mu       sync.Mutex
	mirrorID string
	// boot is the start of the mirror's machine for which the records hold. Only the session's goroutine changes it.
	boot    digest
	records map[string]*record
	logged  int
	file    *os.File
	writer  *bufio.Writer
}

func openStore(name string) (*store, error) {
	s := &store{name: name, records: map[string]*record{}}
	log, err := os.ReadFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for len(log) >= 8 {
		end := 8 + int64(binary.BigEndian.Uint32(log))
		if end > int64(len(log)) || crc32.ChecksumIEEE(log[8:end]) != binary.BigEndian.Uint32(log[4:]) {
			break
		}
		m, err := decode(log[8:end])
		if err != nil {
			break
		}
		s.apply(m)
		log = log[end:]
	}
	return s, s.rewrite()
}

func (s *store) apply(m message) {
	if m.op == opHello {
		s.mirrorID, s.boot = string(m.data), m.sum
		return
	}
	d := decoder{rest: m.data}
	r := record{local: m.entry, mirror: m.old, sum: m.sum, fromMirror: m.flags&recordFromMirror != 0, narrow: m.flags&recordNarrow != 0}
	r.sent = digest(d.bytes(len(r.sent)))
	r.fetched = digest(d.bytes(len(r.fetched)))
	s.remember(m.path, r)
}

func (s *store) remember(p string, r record) {
	if r == (record{}) {
		delete(s.records, p)
	} else {
		s.records[p] = &r
	}
}

func (r *record) message(p string) message {
	m := message{op: opEntry, path: p, entry: r.local, old: r.mirror, sum: r.sum, data: slices.Concat(r.sent[:], r.fetched[:])}
	if r.fromMirror {
		m.flags |= recordFromMirror
	}
	if r.narrow {
		m.flags |= recordNarrow
	}
	return m
}

func appendLogged(log []byte, m message) []byte {
	start := len(log)
	log = m.append(append(log, make([]byte, 8)...))
	binary.BigEndian.PutUint32(log[start:], uint32(len(log)-start-8))
	binary.BigEndian.PutUint32(log[start+4:], crc32.ChecksumIEEE(log[start+8:]))
	return log
}

// rewrite replaces the log by one that holds each record once.
func (s *store) rewrite() error {
	log := appendLogged(nil, message{op: opHello, data: []byte(s.mirrorID), sum: s.boot})
	for p, r := range s.records {
		log = appendLogged(log, r.message(p))
	}
	if s.file != nil {
		_ = s.file.Close() // Windows replaces no open file
	}
	if err := atomicwriter.WriteFile(s.name, log, 0o600); err != nil {
		return err
	}
	file, err := os.OpenFile(s.name, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	s.file, s.writer, s.logged = file, bufio.NewWriterSize(file, 64<<10), len(s.records)
	return nil
}

// useMirror forgets everything if the mirror is not the one that the records describe.
func (s *store) useMirror(id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if id == s.mirrorID {
		return nil
	}
	clear(s.records)
	s.mirrorID = id
	return s.rewrite()
}

func (s *store) useBoot(boot digest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.boot = boot
	return s.rewrite()
}

func (s *store) get(p string) record {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.records[p]; r != nil {
		return *r
	}
	return record{}
}

// set changes a record. The zero record is none. The change survives the process after the next flush.
func (s *store) set(p string, r record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.records[p]
	if before == nil && r == (record{}) || before != nil && *before == r {
		return
	}
	s.remember(p, r)
	s.logged++
	_, _ = s.writer.Write(appendLogged(s.writer.AvailableBuffer(), r.message(p))) // flush finds the error
}

func (s *store) paths() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.records))
}

func (s *store) flush() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writer.Flush() != nil || s.logged > 3*len(s.records)+10_000 {
		return s.rewrite()
	}
	return nil
}

func (s *store) close() error { return errors.Join(s.flush(), s.file.Close()) }
