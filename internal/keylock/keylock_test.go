package keylock

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestPartiesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table Table
		start := time.Now()
		// hold stays until a minute after the turn began, and returns how long it waited for it.
		hold := func(key, group string) time.Duration {
			lock, err := table.Acquire(t.Context(), key, group)
			if err != nil {
				t.Fatal(err)
			}
			time.AfterFunc(time.Until(lock.Began.Add(time.Minute)), lock.Release)
			return time.Since(start)
		}
		if waited := hold("a", "alice") + hold("a", "alice") + hold("b", "bob") + hold("c", Exclusive); waited != 0 {
			t.Errorf("the same party, or another key, waited %v", waited)
		}
		if _, joined := table.TryAcquire("c", Exclusive); joined {
			t.Error("two calls share a turn that each wanted alone")
		}
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := table.Acquire(brief, "a", "bob"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("bob got in beside alice: %v", err)
		}
		hold("a", "alice") // does not make her turn longer
		if waited := hold("a", "bob"); waited != time.Minute {
			t.Errorf("bob waited %v", waited)
		}
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		if len(table.byKey) > 0 {
			t.Errorf("turns are left over: %v", table.byKey)
		}
	})
}
