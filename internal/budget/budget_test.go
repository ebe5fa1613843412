package budget

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

// request opens a ledger for user, as the gateway does for each request.
func request(t *testing.T, pool *Pool, user string) (context.Context, *Ledger) {
	ledger := &Ledger{}
	ledger.Open(pool.Account(user))
	return NewContext(t.Context(), ledger), ledger
}

func mustReserve(ctx context.Context, t *testing.T, n int64) Reservation {
	t.Helper()
	reservation, err := Reserve(ctx, Memory, n, "a test")
	if err != nil {
		t.Fatal(err)
	}
	return reservation
}

func wantRefusal(t *testing.T, err error, text string) {
	t.Helper()
	if _, refused := errors.AsType[*Error](err); !refused || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want a refusal with %q", err, text)
	}
}

func TestEachUserLeavesAsMuchAsTheyHold(t *testing.T) {
	const headroom = mib / 2
	pool := &Pool{Memory: 64 * mib}
	for i, user := range []string{"alice", "bob", "carol"} {
		share := int64(32*mib) >> i
		ctx, _ := request(t, pool, user)
		mustReserve(ctx, t, share-headroom)
		ctx, ledger := request(t, pool, user)
		_, err := Reserve(ctx, Memory, 1, "a reply")
		wantRefusal(t, err, `a reply needs 1B more of the gateway's memory, and User "`+user+`" holds `+inBytes(share-headroom))

		connection := ledger.Reservation(Memory, "a connection")
		if err := connection.TryResize(headroom); err != nil {
			t.Errorf("what cannot wait found no room: %v", err)
		}
		wantRefusal(t, connection.TryResize(headroom+1), "holds "+inBytes(share))
	}
}

func TestAReservationWaitsForRoomAndThenGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := &Pool{Memory: 64 * mib, Wait: time.Minute}
		ctx, first := request(t, pool, "alice")
		mustReserve(ctx, t, 20*mib)
		time.AfterFunc(time.Second, first.Close)
		ctx, _ = request(t, pool, "alice")
		mustReserve(ctx, t, 20*mib)

		ctx, _ = request(t, pool, "alice")
		start := time.Now()
		_, err := Reserve(ctx, Memory, 40*mib, "a window")
		wantRefusal(t, err, "with a window, it needs more than the 31.5MiB")
		if time.Since(start) != 0 {
			t.Error("it waited for what can never fit")
		}
		_, err = Reserve(ctx, Memory, 20*mib, "a window")
		wantRefusal(t, err, "try again")
		if waited := time.Since(start); waited < time.Minute || waited > time.Minute+time.Second {
			t.Errorf("it waited for %v", waited)
		}
	})
}

func TestNothingIsReturnedTwiceOrKept(t *testing.T) {
	pool := &Pool{Memory: 64 * mib}
	ctx, ledger := request(t, pool, "alice")
	released, forgotten := mustReserve(ctx, t, mib), mustReserve(ctx, t, 2*mib)
	released.Release()
	released.Release()
	if used := pool.Account("alice").Used(Memory); used != 2*mib {
		t.Errorf("%d bytes are held", used)
	}
	ledger.Close()
	forgotten.Release()
	mustReserve(ctx, t, mib)
	if used := pool.used[Memory].Load(); used != 0 {
		t.Errorf("%d bytes are held after the request", used)
	}
}

func TestSpareMemoryRunsOutFirst(t *testing.T) {
	ctx, ledger := request(t, &Pool{Memory: 90 * mib}, "alice")
	mustReserve(ctx, t, 10*mib)
	if !ledger.CanSpare(5 * mib) {
		t.Error("other memory counts as spare")
	}
	ledger.AddSpare(5 * mib)
	if ledger.CanSpare(mib) {
		t.Error("spare memory does not end at a sixteenth of the pool")
	}
	mustReserve(ctx, t, 29*mib)
}

func TestAWriterStopsAtTheUsersShare(t *testing.T) {
	ctx, ledger := request(t, &Pool{Memory: 8 * mib}, "alice")
	reservation := ledger.Reservation(Memory, "a file")
	n, err := io.Copy(reservation.Writer(ctx, io.Discard), io.LimitReader(strings.NewReader(strings.Repeat("a", 8*mib)), 8*mib))
	wantRefusal(t, err, "with a file")
	if n < 3*mib || n > 4*mib {
		t.Errorf("%d bytes were written", n)
	}
}

func TestSpoolSpaceIsHalfOfWhatTheDiskHasFree(t *testing.T) {
	pool := &Pool{}
	ctx, _ := request(t, pool, "alice")
	free := pool.size(Spool)
	if _, err := Reserve(ctx, Spool, free/4, "a context"); err != nil {
		t.Error(err)
	}
	_, err := Reserve(ctx, Spool, free, "a context")
	wantRefusal(t, err, "spool space")
}

func TestASmallReservationAllocatesNothing(t *testing.T) {
	ctx, _ := request(t, &Pool{Memory: mib}, "alice")
	allocations := testing.AllocsPerRun(100, func() {
		reservation, _ := Reserve(ctx, Memory, 100, "a test")
		reservation.Release()
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
