package sandbox

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"dockgate/authz"
)

func TestCloseWaitsForASlowRemovalAndReportsAStuckOne(t *testing.T) {
	for _, c := range []struct {
		name     string
		failures int
		eachTry  time.Duration
		stuck    bool
	}{
		{name: "slow", failures: 1, eachTry: 2 * stuckAfter},
		{name: "stuck", failures: 12, stuck: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := &Manager{Dir: t.TempDir(), Disconnect: func() {}}
				m.Clear = func(context.Context, string, Traces, func()) error {
					time.Sleep(c.eachTry)
					if c.failures--; c.failures >= 0 {
						return errors.New("volume is in use")
					}
					return nil
				}
				const name = "ci.0123456789"
				if err := errors.Join(m.Load(), m.OpenForClient(name, "ci", nil, time.Hour)); err != nil {
					t.Fatal(err)
				}
				done, err := m.BeginWrite(name, false)
				if err != nil {
					t.Fatal(err)
				}
				done()

				if err := m.Close(t.Context(), "ci", authz.Bounds{}, name); (err != nil) != c.stuck {
					t.Errorf("Close returned %v", err)
				}
				time.Sleep(time.Hour)
				if left, err := files(m.Dir); len(left) > 0 || err != nil {
					t.Errorf("the removal has not gone on to its end: %v, %v", left, err)
				}
			})
		})
	}
}
