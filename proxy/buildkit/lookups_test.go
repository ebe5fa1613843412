package buildkit

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestUsersTakeTurnsAtALookup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l lookups
		start := time.Now()
		// ask never gets an answer, and returns how long it waited for its turn.
		ask := func(name string, user owner) time.Duration {
			during, leave, err := l.enter(t.Context(), name, user)
			if err != nil {
				t.Fatal(err)
			}
			context.AfterFunc(during, leave)
			return time.Since(start)
		}
		if waited := ask("a", "alice") + ask("a", "alice") + ask("b", "bob"); waited != 0 {
			t.Errorf("the same user, or another name, waited %v", waited)
		}
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, _, err := l.enter(brief, "a", "bob"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("bob got in beside alice: %v", err)
		}
		ask("a", "alice") // does not make her turn longer
		if waited := ask("a", "bob"); waited != maxLookup {
			t.Errorf("bob waited %v", waited)
		}
		time.Sleep(2 * maxLookup)
		synctest.Wait()
		if len(l.byName) > 0 {
			t.Errorf("turns are left over: %v", l.byName)
		}
	})
}
