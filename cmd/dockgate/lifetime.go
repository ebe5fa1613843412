package main

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// lifetime is a duration flag that also takes days.
type lifetime time.Duration

func (l *lifetime) Type() string { return "duration" }

func (l *lifetime) String() string {
	if d := time.Duration(*l); d%day != 0 {
		return d.String()
	} else if d == 0 {
		return "0"
	}
	return strconv.Itoa(int(time.Duration(*l)/day)) + "d"
}

func (l *lifetime) Set(text string) error {
	d, err := time.ParseDuration(text)
	if count, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(count, 10, 16)
		d = time.Duration(days) * day
	}
	if err != nil || d <= 0 {
		return errors.New("use a length of time such as 30m, 12h or 90d")
	}
	*l = lifetime(d)
	return nil
}
