package main

import (
	"errors"
	"strings"
	"time"
)

// moment is a flag that takes a date, a date and time, or a length of time before now.
type moment struct {
	at *time.Time
	// wholeDay makes a date stand for its end.
	wholeDay bool
}

func (m moment) Type() string   { return "time" }
func (m moment) String() string { return "" }

func (m moment) Set(text string) error {
	var ago lifetime
	if ago.Set(text) == nil {
		*m.at = time.Now().Add(-time.Duration(ago))
		return nil
	}
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", time.RFC3339} {
		at, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), time.Local)
		if err != nil {
			continue
		}
		if m.wholeDay && layout == time.DateOnly {
			at = at.AddDate(0, 0, 1)
		}
		*m.at = at
		return nil
	}
	return errors.New(`use a date such as 2026-03-01, a time such as "2026-03-01 14:30", or a length of time such as 15m or 7d`)
}
