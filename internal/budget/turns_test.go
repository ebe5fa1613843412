package budget

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

type computing struct{}

func (computing) Waits() bool { return false }

// inBubble runs a test on a clock that moves only when all its goroutines wait.
func inBubble(t *testing.T, test func(t *testing.T, pool *Pool)) {
	defer func(before time.Time) { started = before }(started)
	synctest.Test(t, func(t *testing.T) {
		started = time.Now()
		test(t, &Pool{Queue: time.Hour})
	})
}

// call takes a turn in a new request of user's, and keeps it for a while.
func call(ctx context.Context, pool *Pool, user string, lane Lane, work Work, lasts time.Duration) error {
	ledger := &Ledger{}
	ledger.Open(pool.Account(user))
	turn, err := ledger.TakeTurn(ctx, lane, work)
	if err == nil {
		time.Sleep(lasts)
		turn.End()
	}
	return err
}

// timeAll is how long n calls of alice's take if she sends them at once.
func timeAll(t *testing.T, pool *Pool, n int, lane Lane, work Work, lasts time.Duration) time.Duration {
	start := time.Now()
	var calls sync.WaitGroup
	for range n {
		calls.Go(func() {
			if err := call(t.Context(), pool, "alice", lane, work, lasts); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
	return time.Since(start)
}

func share(t *testing.T, pool *Pool) {
	if err := call(t.Context(), pool, "bob", Reads, computing{}, 0); err != nil {
		t.Error(err)
	}
}

func TestAFloodGetsFewTurnsOnlyWhileOthersAreThere(t *testing.T) {
	const lasts = 100 * time.Millisecond
	for _, lane := range []Lane{Reads, Writes} {
		inBubble(t, func(t *testing.T, pool *Pool) {
			wide, narrow := limitsOf[lane].wide, limitsOf[lane].narrow
			if took := timeAll(t, pool, 200*wide, lane, computing{}, lasts); took != 200*lasts {
				t.Errorf("alone, 200 rounds took %v", took)
			}
			share(t, pool)
			if took := timeAll(t, pool, 50*narrow, lane, computing{}, lasts); took != 50*lasts {
				t.Errorf("beside another user, 50 rounds of %d took %v", narrow, took)
			}
			time.Sleep(time.Minute)
			if took := timeAll(t, pool, wide, lane, computing{}, lasts); took != lasts {
				t.Errorf("after a rest, a burst took %v", took)
			}
		})
	}
}

func TestABurstOfWritesRunsAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, pool *Pool) {
		share(t, pool)
		for _, lasts := range []time.Duration{300 * time.Millisecond, 3 * time.Second} { // as Compose creates, and then starts
			if took := timeAll(t, pool, 30, Writes, computing{}, lasts); took != lasts {
				t.Errorf("30 calls of %v took %v", lasts, took)
			}
		}
	})
}

func TestCallsThatWaitKeepNobodyOut(t *testing.T) {
	inBubble(t, func(t *testing.T, pool *Pool) {
		share(t, pool)
		if took := timeAll(t, pool, 200, Writes, Brief{}, 10*time.Second); took > 10*time.Second+8*ShortTurn {
			t.Errorf("200 stops of 10 s took %v", took)
		}
	})
}

func TestHungCallsDelayTheirUserAndDoNotPileUp(t *testing.T) {
	inBubble(t, func(t *testing.T, pool *Pool) {
		wide := limitsOf[Reads].wide
		if took := timeAll(t, pool, wide+1, Reads, computing{}, time.Minute); took != time.Minute+longTurn {
			t.Errorf("one more than %d hung calls took %v", wide, took)
		}
		if took := timeAll(t, pool, 4*wide, Reads, computing{}, time.Minute); took < time.Minute+20*time.Second {
			t.Errorf("four times as many took only %v", took)
		}
	})
}

func TestAWaitForATurnEndsUnlessTheWorkMustBeDone(t *testing.T) {
	inBubble(t, func(t *testing.T, pool *Pool) {
		pool.Queue = longTurn / 2
		var calls sync.WaitGroup
		calls.Go(func() { timeAll(t, pool, limitsOf[Reads].wide, Reads, computing{}, time.Minute) })
		synctest.Wait()
		calls.Go(func() {
			if err := call(context.WithoutCancel(t.Context()), pool, "alice", Reads, computing{}, 0); err != nil {
				t.Error(err)
			}
		})
		err := call(t.Context(), pool, "alice", Reads, computing{}, 0)
		wantRefusal(t, err, `waited 250ms for the daemon, behind other requests of User "alice"`)
		calls.Wait()
	})
}

func TestARequestThatHasBegunGoesFirst(t *testing.T) {
	inBubble(t, func(t *testing.T, pool *Pool) {
		const lasts = 100 * time.Millisecond
		ctx, older := request(t, pool, "alice")
		time.Sleep(time.Millisecond)
		var calls sync.WaitGroup
		calls.Go(func() { timeAll(t, pool, 100, Reads, computing{}, lasts) })
		synctest.Wait()
		start := time.Now()
		turn, err := older.TakeTurn(ctx, Reads, computing{})
		if waited := time.Since(start); err != nil || waited > lasts {
			t.Errorf("it waited %v: %v", waited, err)
		}
		turn.End()
		calls.Wait()
	})
}

func TestATurnWithNoWaitAllocatesNothing(t *testing.T) {
	ctx, ledger := request(t, &Pool{}, "alice")
	allocations := testing.AllocsPerRun(100, func() {
		turn, _ := ledger.TakeTurn(ctx, Checks, Brief{})
		turn.End()
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
