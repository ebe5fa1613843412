package filesync

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"syscall"

	"github.com/klauspost/compress/s2"
)

const (
	protocol  = "dockgate-filesync/1"
	chunkSize = 128 << 10
	maxFrame  = 1 << 20
)

// op is the type of a message. The mirror end answers requests in order, each with one opDone. Before
// that it sends an opEntry for each change to its index, and it may send opWake at any time.
type op uint8

const (
	opHello  op = iota + 1 // data is the protocol; the answer has the mirror's ID as data, and currentBoot as sum
	opScope                // data is a scope in JSON
	opPoll                 // look for changes
	opPut                  // put entry in the place of old; for a file, opData and opDone follow
	opAdjust               // change the mode and time of the file old, whose content is sum
	opDigest               // read a file, and answer with its entry and digest
	opGet                  // likewise, but send opFile and opData first, unless the file has old's size and the digest sum
	opFile
	opData
	opDone // as a request, it does nothing
	opEntry
	opWake // a poll may find something
)

type flags uint8

const (
	flagKeep       flags = 1 << iota // old is in conflict, and stays under another name
	flagInPlace                      // containers have mounted the file itself, so its inode must stay
	flagExecutable                   // the file has become executable, or has ceased to be
	flagWiden                        // the file was uploaded for a read-only bind, and is now writable
	flagPacked                       // data is compressed
)

// outcome says how a request ended. The message's data is then the error's text.
type outcome uint8

const (
	succeeded outcome = iota
	failed
	failedChanged
	failedNotEmpty
	failedFull
)

var (
	errProtocol = errors.New("the other end broke the file synchronization protocol")
	errFull     = errors.New("the server's disk is full")
)

// message is a frame on the wire, and a record in the state file.
type message struct {
	op      op
	flags   flags
	outcome outcome
	path    string
	entry   entry
	old     entry
	sum     digest
	data    []byte
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// done returns the message that ends a request or a file's content.
func done(err error) message {
	m := message{op: opDone}
	switch {
	case err == nil:
	case errors.Is(err, errChanged), errors.Is(err, fs.ErrNotExist):
		m.outcome = failedChanged
	case errors.Is(err, errNotEmpty):
		m.outcome = failedNotEmpty
	case isFull(err):
		m.outcome = failedFull
	default:
		m.outcome, m.data = failed, []byte(err.Error())
	}
	return m
}

func (m *message) err() error {
	switch m.outcome {
	case succeeded:
		return nil
	case failedChanged:
		return errChanged
	case failedNotEmpty:
		return errNotEmpty
	case failedFull:
		return errFull
	}
	return fmt.Errorf("in the mirror: %.200q", m.data)
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func appendEntry(b []byte, e entry) []byte {
	b = append(b, byte(e.kind))
	if e.kind == kindNone {
		return b
	}
	for _, number := range [...]uint64{uint64(e.mode), uint64(e.size), uint64(e.modTime), uint64(e.change), e.inode} {
		b = binary.AppendUvarint(b, number)
	}
	return appendText(b, e.target)
}

func (m *message) append(b []byte) []byte {
	b = append(b, byte(m.op), byte(m.flags), byte(m.outcome))
	b = appendEntry(appendEntry(appendText(b, m.path), m.entry), m.old)
	return append(append(b, m.sum[:]...), m.data...)
}

// decoder reads fields. After one that is malformed or out of range, bad is set.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) bytes(n int) []byte {
	if n > len(d.rest) {
		d.bad = true
		return make([]byte, n)
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) number(limit uint64) uint64 {
	number, size := binary.Uvarint(d.rest)
	if size <= 0 || number > limit {
		d.bad = true
		return 0
	}
	d.rest = d.rest[size:]
	return number
}

func (d *decoder) text() string { return string(d.bytes(int(d.number(2 * maxPath)))) }

func (d *decoder) entry() entry {
	const unlimited = 1<<64 - 1
	e := entry{kind: kind(d.number(uint64(kindBlocked)))}
	if e.kind == kindNone {
		return e
	}
	e.mode = fs.FileMode(d.number(uint64(fs.ModePerm)))
	e.size = int64(d.number(1 << 62))
	e.modTime = int64(d.number(unlimited))
	e.change = int64(d.number(unlimited))
	e.inode = d.number(unlimited)
	e.target = d.text()
	return e
}

func decode(frame []byte) (message, error) {
	d := decoder{rest: frame}
	head := d.bytes(3)
	m := message{op: op(head[0]), flags: flags(head[1]), outcome: outcome(head[2])}
	m.path = d.text()
	m.entry = d.entry()
	m.old = d.entry()
	m.sum = digest(d.bytes(len(m.sum)))
	m.data = d.rest
	if d.bad || m.path != "" && !validPath(m.path) {
		return message{}, errProtocol
	}
	if m.flags&flagPacked == 0 {
		return m, nil
	}
	size, err := s2.DecodedLen(m.data)
	if err != nil || size > chunkSize {
		return message{}, errProtocol
	}
	m.data, err = s2.Decode(nil, m.data)
	if err != nil {
		return message{}, errProtocol
	}
	return m, nil
}

// link carries messages. Several goroutines may send, and one may receive.
type link struct {
	reader *bufio.Reader

	mu     sync.Mutex
	writer *bufio.Writer
	frame  []byte
	packed []byte
}

func newLink(r io.Reader, w io.Writer) *link {
	return &link{reader: bufio.NewReaderSize(r, 64<<10), writer: bufio.NewWriterSize(w, 64<<10)}
}

// send queues a message. After one error, every send and flush fails.
func (l *link) send(m message) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if m.op == opData && len(m.data) >= 512 {
		l.packed = s2.Encode(l.packed[:cap(l.packed)], m.data)
		if len(l.packed) < len(m.data) {
			m.flags, m.data = flagPacked, l.packed
		}
	}
	l.frame = m.append(append(l.frame[:0], 0, 0, 0, 0))
	binary.BigEndian.PutUint32(l.frame, uint32(len(l.frame)-4))
	_, err := l.writer.Write(l.frame)
	return err
}

func (l *link) sendData(chunk []byte) error { return l.send(message{op: opData, data: chunk}) }

func (l *link) flush() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.writer.Flush()
}

func (l *link) receive() (message, error) {
	var head [4]byte
	if _, err := io.ReadFull(l.reader, head[:]); err != nil {
		return message{}, err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size > maxFrame {
		return message{}, errProtocol
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(l.reader, frame); err != nil {
		return message{}, err
	}
	return decode(frame)
}

// content is a file's content as it arrives: opData up to the announced size, then opDone.
type content struct {
	next func() (message, error)
	left int64
	// end is the closing message, once it has arrived.
	end message
	// broken is an error that ends the session.
	broken error
}

// copyTo reads the content, or what is left of it, into w.
func (c *content) copyTo(w io.Writer) error {
	for c.end.op != opDone && c.broken == nil {
		m, err := c.next()
		switch {
		case err != nil:
			c.broken = err
		case m.op == opDone && (c.left == 0 || m.outcome != succeeded):
			c.end = m
		case m.op != opData || len(m.data) == 0 || int64(len(m.data)) > c.left:
			c.broken = errProtocol
		default:
			c.left -= int64(len(m.data))
			if _, err := w.Write(m.data); err != nil {
				return err
			}
		}
	}
	if c.broken != nil {
		return c.broken
	}
	return c.end.err()
}

// finish skips what nobody has read, and returns an error only if the session cannot go on.
func (c *content) finish() error {
	_ = c.copyTo(io.Discard)
	return c.broken
}
