package http1

import (
	"bytes"
	"io"

	"dockgate/internal/budget"
)

const (
	// lineCost is about what a header line takes in memory beyond its text. Counting it keeps a
	// header of many tiny fields from growing to thirty times its size.
	lineCost = 128
	// smallHeader is twice an everyday header. Its memory is part of what any connection costs.
	smallHeader = 4 << 10
	// headerCopies is the memory that each further byte takes, as the header is read, parsed and passed on.
	headerCopies = 8
	// anonymousHeader is the largest header on a connection that nobody pays for.
	anonymousHeader = 8 << 10
)

// headerLimit ends the input once a header has used up its room, or its user's memory.
type headerLimit struct {
	io.Reader
	on         bool
	size, room int
	memory     budget.Reservation
	refusal    error // of the memory
}

func (h *headerLimit) Read(p []byte) (int, error) {
	if !h.on {
		return h.Reader.Read(p)
	}
	if h.size >= h.room || h.pay() != nil {
		return 0, io.EOF
	}
	n, err := h.Reader.Read(p[:min(len(p), h.room-h.size)])
	h.size += n + lineCost*bytes.Count(p[:n], []byte("\n"))
	return n, err
}

// pay reserves memory for as much of the header as was read.
func (h *headerLimit) pay() error {
	if h.size > smallHeader && h.refusal == nil {
		h.refusal = h.memory.TryResize(int64(h.size-smallHeader) * headerCopies)
	}
	return h.refusal
}
