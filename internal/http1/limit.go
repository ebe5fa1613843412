package http1

import (
	"bytes"
	"io"
)

// lineCost is about what a header line takes in memory beyond its text. Counting it keeps a
// header of many tiny fields from growing to thirty times its size.
const lineCost = 128

// headerLimit ends the input once a header has used up its room.
type headerLimit struct {
	io.Reader
	on   bool
	room int
}

func (h *headerLimit) Read(p []byte) (int, error) {
	if !h.on {
		return h.Reader.Read(p)
	}
	if h.room <= 0 {
		return 0, io.EOF
	}
	n, err := h.Reader.Read(p[:min(len(p), h.room)])
	h.room -= n + lineCost*bytes.Count(p[:n], []byte("\n"))
	return n, err
}
