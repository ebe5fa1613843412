package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
)

// ErrNotAnEvent marks a line that was cut short, or that something else wrote to the same stream.
var ErrNotAnEvent = errors.New("not an audit event")

// Read yields the events in r. It goes on after an error that wraps [ErrNotAnEvent].
func Read(r io.Reader) iter.Seq2[*Event, error] {
	return func(yield func(*Event, error) bool) {
		lines := bufio.NewReaderSize(r, 64<<10)
		for number := 1; ; number++ {
			line, err := lines.ReadBytes('\n')
			line = bytes.Trim(line, "\uFEFF \t\r\n")
			if len(line) > 0 && !yield(decode(line, number)) {
				return
			}
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(nil, err)
				}
				return
			}
		}
	}
}

func decode(line []byte, number int) (*Event, error) {
	var e Event
	if err := json.Unmarshal(line, &e); err != nil || e.Kind != "Event" {
		return nil, fmt.Errorf("line %d is %w", number, ErrNotAnEvent)
	}
	return &e, nil
}

// Stdout as the path of a log means standard output.
const Stdout = "-"
