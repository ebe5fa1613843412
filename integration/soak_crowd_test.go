package integration

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

// ask is Client.Do for a request that may fail, from any goroutine. A failure has status 0.
func ask(c *testbed.Client, method, path, body string) testbed.Reply {
	request, err := http.NewRequest(method, c.URL(path), strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.HTTP.Do(request)
	if err != nil {
		return testbed.Reply{Body: err.Error()}
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		return testbed.Reply{Body: string(data) + err.Error()}
	}
	return testbed.Reply{Status: response.StatusCode, Header: response.Header, Body: string(data)}
}

// crowd repeats each of its chores on a goroutine of its own, while the test breaks things.
type crowd struct {
	// stop returns when the last round has ended, and stopSoon at once.
	stop, stopSoon func()
	members        []*member
}

type member struct{ rounds, successes atomic.Int64 }

// chore does one round, and reports whether it went as it does when nothing is broken.
type chore func() bool

func startCrowd(t *testing.T, pause time.Duration, chores ...chore) *crowd {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	c := &crowd{stop: func() { cancel(); running.Wait() }, stopSoon: cancel}
	t.Cleanup(c.stop)
	for _, round := range chores {
		m := &member{}
		c.members = append(c.members, m)
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(pause) {
				if round() {
					m.successes.Add(1)
				}
				m.rounds.Add(1)
			}
		})
	}
	return c
}

// endures returns once every chore has done a whole round from now on, with any outcome.
func (c *crowd) endures(t *testing.T, what string) {
	t.Helper()
	c.await(t, "a round with "+what, func(m *member) int64 { return m.rounds.Load() })
}

// thrives returns once every chore has done a whole round from now on that went well.
func (c *crowd) thrives(t *testing.T, what string) {
	t.Helper()
	c.await(t, "a good round with "+what, func(m *member) int64 { return m.successes.Load() })
}

func (c *crowd) await(t *testing.T, what string, count func(*member) int64) {
	t.Helper()
	var goals []int64
	for _, m := range c.members {
		goals = append(goals, count(m)+2) // the first may have begun already
	}
	for i, m := range c.members {
		testbed.Eventually(t, fmt.Sprintf("chore %d to do %s", i, what), func() bool { return count(m) >= goals[i] })
	}
}

// scrape is how much the count of goroutines or descriptors may vary with the reading of it.
const scrape = 2

// gauges reads a gateway's metrics.
type gauges string

func newGauges() gauges { return gauges("127.0.0.1:" + testbed.Port()) }

func (g gauges) setting() string { return "DOCKGATE_METRICS_LISTEN=" + string(g) }

func (g gauges) read(t *testing.T, series string) int {
	t.Helper()
	_, page := plainGet(t, "http://"+string(g)+"/metrics")
	_, text, _ := strings.Cut(page, "\n"+series+" ")
	var value float64
	if _, err := fmt.Sscan(text, &value); err != nil {
		t.Fatalf("no %s in\n%s", series, page)
	}
	return int(value)
}

// fallsTo waits until a series is at most limit.
func (g gauges) fallsTo(t *testing.T, series string, limit int) {
	t.Helper()
	var last int
	defer func() {
		if last > limit {
			t.Logf("%s stayed at %d", series, last)
		}
	}()
	testbed.Eventually(t, fmt.Sprint(series, " to fall to ", limit), func() bool {
		last = g.read(t, series)
		return last <= limit
	})
}
