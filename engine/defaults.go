package engine

import (
	"context"
	"time"
)

// Defaults are what the daemon gives a container that chooses nothing.
type Defaults struct {
	DefaultRuntime, LoggingDriver string

	expires time.Time
}

// defaultsLast is how long an answer is reused: /info is slow, and only a reload or restart of
// the daemon changes it.
const defaultsLast = 10 * time.Second

// Defaults asks the daemon for its defaults, or returns its recent answer.
func (c *Client) Defaults(ctx context.Context) (Defaults, error) {
	if known := c.defaults.Load(); known != nil && time.Now().Before(known.expires) {
		return *known, nil
	}
	defaults := Defaults{expires: time.Now().Add(defaultsLast)}
	if err := c.Get(ctx, "/info", nil, &defaults); err != nil {
		return Defaults{}, err
	}
	if !roams(ctx) { // or another manager's answer would judge calls on the home node
		c.defaults.Store(&defaults)
	}
	return defaults, nil
}
