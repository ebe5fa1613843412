package budget

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/docker/go-units"
)

// Error is a refusal for lack of budget. Its text is for the user.
type Error struct{ message string }

func (e *Error) Error() string { return e.message }

func refusal(format string, args ...any) error { return &Error{fmt.Sprintf(format, args...)} }

// Reservation is an amount of one resource, held for one purpose. It is not safe for concurrent
// use. It ends with [Reservation.Release], or at the latest when its ledger closes.
type Reservation struct {
	ledger   *Ledger
	resource Resource
	purpose  string
	size     int64
}

// Reserve takes n bytes for the request that ctx belongs to. If they are not free it waits for up to
// [Pool.Wait], and then returns an [*Error] that names the purpose, such as "a build context".
// After a failure the reservation is empty, and may still be released.
func Reserve(ctx context.Context, r Resource, n int64, purpose string) (Reservation, error) {
	reservation := FromContext(ctx).Reservation(r, purpose)
	err := reservation.Resize(ctx, n)
	return reservation, err
}

// Reservation returns an empty reservation in l.
func (l *Ledger) Reservation(r Resource, purpose string) Reservation {
	return Reservation{ledger: l, resource: r, purpose: purpose}
}

// Size is how many bytes are reserved.
func (r *Reservation) Size() int64 { return r.size }

// Resize changes the reservation to n bytes. Growing waits and fails as [Reserve] does, and then changes nothing.
func (r *Reservation) Resize(ctx context.Context, n int64) error {
	if n <= r.size {
		r.Shrink(n)
		return nil
	}
	if !r.ledger.take(r.resource, n-r.size, true) {
		if err := r.await(ctx, n-r.size); err != nil {
			return err
		}
	}
	r.size = n
	return nil
}

// TryResize is [Reservation.Resize] without the wait.
func (r *Reservation) TryResize(n int64) error {
	if n > r.size && !r.ledger.take(r.resource, n-r.size, false) {
		return r.noRoom(n - r.size)
	}
	r.Shrink(n)
	r.size = n
	return nil
}

// Shrink returns all but n bytes.
func (r *Reservation) Shrink(n int64) {
	if n < r.size {
		r.ledger.give(r.resource, r.size-n)
		r.size = n
	}
}

// Release returns everything. It may be called more than once.
func (r *Reservation) Release() { r.Shrink(0) }

// pollEvery is how often a user's first waiting reservation looks for room. Polling leaves a release
// with nobody to wake, so that it stays two atomic additions.
const pollEvery = 5 * time.Millisecond

func (r *Reservation) await(ctx context.Context, more int64) error {
	account := r.ledger.account
	share := account.pool.size(r.resource)/2 - account.pool.headroom(r.resource)
	if r.ledger.holds(r.resource)+more > share {
		return refusal("the request is too large: with %s, it needs more than the %s of the gateway's %s that User %q may hold",
			r.purpose, inBytes(share), r.resource, account.user)
	}
	limited, cancel := context.WithTimeout(ctx, account.pool.Wait)
	defer cancel()
	select {
	case account.waiting[r.resource] <- struct{}{}:
		defer func() { <-account.waiting[r.resource] }()
	case <-limited.Done():
	}
	for !r.ledger.take(r.resource, more, true) {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case limited.Err() != nil:
			return r.noRoom(more)
		}
		time.Sleep(pollEvery)
	}
	return nil
}

func (r *Reservation) noRoom(more int64) error {
	account := r.ledger.account
	held := account.Used(r.resource)
	others := account.pool.used[r.resource].Load() - held
	share := max(account.pool.size(r.resource)-others, 0) / 2
	return refusal("too many requests: %s needs %s more of the gateway's %s, and User %q holds %s of their share of %s; "+
		"try again when other work has ended", r.purpose, inBytes(more), r.resource, account.user, inBytes(held), inBytes(share))
}

func inBytes(n int64) string { return units.BytesSize(float64(n)) }

// Writer returns a writer that grows the reservation to cover all that is written to w through it.
func (r *Reservation) Writer(ctx context.Context, w io.Writer) io.Writer {
	return &writer{ctx: ctx, reservation: r, target: w}
}

// writeStep is how far a writer reserves ahead, as each reservation of spool space is a system call.
const writeStep = 256 << 10

type writer struct {
	ctx         context.Context
	reservation *Reservation
	target      io.Writer
	written     int64
}

func (w *writer) Write(p []byte) (int, error) {
	needed := w.written + int64(len(p))
	if needed > w.reservation.size {
		if err := w.reservation.Resize(w.ctx, needed+writeStep); err != nil {
			return 0, err
		}
	}
	n, err := w.target.Write(p)
	w.written += int64(n)
	return n, err
}
