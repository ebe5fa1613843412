package disk

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"dockgate/proxy/usage"
)

// fakeHost has one namespace, "a", on a disk of 100 GiB.
type fakeHost struct {
	mu   sync.Mutex
	used int64
	// cache is unused build cache, and building what a running build has written.
	cache, building              int64
	running                      bool
	broken                       error
	spaces, polls, walks, halted int
}

func (h *fakeHost) with(use func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	use()
}

func (h *fakeHost) FileSystem(context.Context) (space Space, _ error) {
	h.with(func() {
		h.spaces++
		space = Space{Total: 100 * gibibyte, Free: 100*gibibyte - h.used - h.cache - h.building}
	})
	return space, nil
}

func (h *fakeHost) Running(context.Context) (running map[string][]string, _ error) {
	h.with(func() {
		h.polls++
		if h.running {
			running = map[string][]string{"a": {"id"}}
		}
	})
	return running, nil
}

func (h *fakeHost) Items(context.Context, string, time.Time) (items []usage.Item, err error) {
	h.with(func() {
		h.walks++
		items, err = []usage.Item{{Kind: "volume", Name: "data", Bytes: h.used}}, h.broken
	})
	return items, err
}

func (h *fakeHost) Stop(context.Context, string, string, bool) error {
	h.with(func() { h.halted, h.running = h.halted+1, false })
	return nil
}

func (h *fakeHost) KeepStopped(context.Context, string, bool) error { return nil }

func (h *fakeHost) TrimCache(_ context.Context, wanted int64, _ func(string) bool) error {
	h.with(func() { h.cache = min(h.cache, max(100*gibibyte-h.used-h.building-wanted, 0)) })
	return nil
}

// on runs a test in simulated time.
func on(t *testing.T, h *fakeHost, quota *int64, test func(*testing.T, *Meter)) {
	synctest.Test(t, func(t *testing.T) {
		m := NewMeter(h)
		m.Start(t.Context(), func(string) *int64 { return quota })
		time.Sleep(tick / 2) // so that the test never acts at the moment at which the meter does
		test(t, m)
	})
}

func TestWhatWatchingCosts(t *testing.T) {
	for name, c := range map[string]struct {
		running              bool
		quota                *int64
		spaces, polls, walks int // at most, in an hour
	}{
		"idle":              {quota: new(int64(gibibyte)), polls: 61},
		"running":           {running: true, spaces: 3600, polls: 360},
		"running, in quota": {running: true, quota: new(int64(gibibyte)), spaces: 3660, polls: 360, walks: 60},
	} {
		h := &fakeHost{running: c.running}
		on(t, h, c.quota, func(t *testing.T, _ *Meter) {
			time.Sleep(time.Hour)
			h.with(func() {
				if h.spaces > c.spaces || h.polls > c.polls || h.walks > c.walks {
					t.Errorf("%s: %d readings of the free space, %d lists and %d measurements", name, h.spaces, h.polls, h.walks)
				}
			})
		})
	}
}

func TestAContainersEndIsMeasuredInTime(t *testing.T) {
	h := &fakeHost{running: true}
	on(t, h, new(int64(gibibyte)), func(t *testing.T, m *Meter) {
		time.Sleep(11 * time.Second)
		h.with(func() { h.used, h.running = mebibyte, false })
		time.Sleep(30 * time.Second)
		if standing, err := m.Measure(t.Context(), "a", nil, time.Time{}); err != nil || standing.Used != mebibyte {
			t.Errorf("the latest measurement is %v, %v", standing, err)
		}
	})
}

func TestAFastWriterIsStoppedJustPastItsLine(t *testing.T) {
	for line, quota := range map[int64]*int64{90 * gibibyte: nil, 10 * gibibyte: new(int64(8 * gibibyte))} {
		h := &fakeHost{running: true}
		on(t, h, quota, func(t *testing.T, m *Meter) {
			m.Changed("a")
			for range 300 {
				time.Sleep(time.Second)
				h.with(func() {
					if h.running {
						h.used += gibibyte / 2
					}
				})
			}
			h.with(func() {
				if h.halted != 1 || h.used <= line || h.used > line+4*gibibyte {
					t.Errorf("%d stops, at %s; the line is %s", h.halted, usage.Bytes(h.used), usage.Bytes(line))
				}
			})
		})
	}
}

func TestALoweredQuotaStopsNothing(t *testing.T) {
	h := &fakeHost{running: true, used: 50 * gibibyte}
	on(t, h, new(int64(gibibyte)), func(t *testing.T, m *Meter) {
		time.Sleep(time.Hour)
		standing, err := m.Exceeded(t.Context(), "a", Standing.FarOver)
		h.with(func() {
			if standing == nil || h.halted > 0 {
				t.Errorf("%v, %v, and %d stops", standing, err, h.halted)
			}
		})
	})
}

func TestALargeQuietNamespaceOnAFullDiskKeepsRunning(t *testing.T) {
	h := &fakeHost{running: true, used: 95 * gibibyte}
	on(t, h, nil, func(t *testing.T, _ *Meter) {
		for range 60 {
			time.Sleep(time.Minute)
			h.with(func() { h.used += 5 * mebibyte })
		}
		h.with(func() {
			if h.walks == 0 || h.halted > 0 {
				t.Errorf("%d measurements, and %d stops", h.walks, h.halted)
			}
		})
	})
}

func TestOnlyAQuotaRefusesWhenNothingCanBeMeasured(t *testing.T) {
	for _, quota := range []*int64{nil, new(int64(gibibyte))} {
		on(t, &fakeHost{broken: errors.New("no helper")}, quota, func(t *testing.T, m *Meter) {
			if _, err := m.Exceeded(t.Context(), "a", Standing.Over); (err != nil) != (quota != nil) {
				t.Errorf("with a quota: %t, the error is %v", quota != nil, err)
			}
		})
	}
}

func TestBuildCacheGivesWayBeforeAnyoneIsRefused(t *testing.T) {
	for name, c := range map[string]struct{ used, cache, least, most int64 }{
		"plenty of room":    {used: 10, cache: 70, least: 70, most: 70},
		"tight, none over":  {used: 10, cache: 80, least: 80, most: 80},
		"over by the cache": {used: 60, cache: 30, least: 20, most: 25},
		"nearly full":       {cache: 99, least: 90, most: 90},
	} {
		h := &fakeHost{running: true, used: c.used * gibibyte, cache: c.cache * gibibyte}
		on(t, h, nil, func(t *testing.T, m *Meter) {
			_, err := m.Measure(t.Context(), "a", nil, time.Now())
			over, failure := m.Exceeded(t.Context(), "a", Standing.Over)
			if err := errors.Join(err, failure, m.Transfer(t.Context(), "a", func(error) {})); err != nil || over != nil {
				t.Errorf("%s: refused with %v, %v", name, over, err)
			}
			time.Sleep(time.Hour)
			h.with(func() {
				if h.cache < c.least*gibibyte || h.cache > c.most*gibibyte {
					t.Errorf("%s: %s of cache is left", name, usage.Bytes(h.cache))
				}
			})
		})
	}
}

func TestABuildThatFillsTheDiskEndsBeforeOthersDo(t *testing.T) {
	h := &fakeHost{cache: 30 * gibibyte}
	on(t, h, nil, func(t *testing.T, m *Meter) {
		begin := func(namespace string) context.Context {
			ctx, cancel := context.WithCancelCause(t.Context())
			if err := m.Transfer(ctx, namespace, cancel); err != nil {
				t.Fatal(err)
			}
			return ctx
		}
		hog := begin("hog")
		var other context.Context
		for step := 0; step < 400 && hog.Err() == nil; step++ {
			if step == 370 {
				other = begin("other")
			}
			h.with(func() { h.building += gibibyte / 4 })
			time.Sleep(time.Second)
		}
		h.with(func() {
			if h.cache > 0 || h.building < 95*gibibyte || h.building > 97*gibibyte || other.Err() != nil {
				t.Fatalf("it ended at %s, beside %s of cache", usage.Bytes(h.building), usage.Bytes(h.cache))
			}
			h.building = 99 * gibibyte
		})
		time.Sleep(2 * time.Second)
		if other.Err() == nil || m.Transfer(t.Context(), "other", func(error) {}) == nil {
			t.Error("builds go on though the disk is nearly full")
		}
	})
}

func TestTheDaemonsReturnIsMeasuredAtOnce(t *testing.T) {
	for _, ranBefore := range []bool{false, true} {
		h := &fakeHost{running: ranBefore}
		on(t, h, new(int64(gibibyte)), func(t *testing.T, m *Meter) {
			time.Sleep(15 * time.Second)
			h.with(func() { h.running, h.walks = true, 0 })
			m.Wake()
			time.Sleep(2 * time.Second)
			h.with(func() {
				if h.walks == 0 {
					t.Errorf("no measurement; a container ran before: %t", ranBefore)
				}
			})
		})
	}
}
