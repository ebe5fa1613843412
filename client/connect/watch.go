package connect

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
)

// Containers also start, stop and go without a local request. An event only prompts a new list, so a
// late or a lost one cannot leave a wrong state.

var eventsTarget = "/events?" + url.Values{"filters": {`{"type":["container"],"event":["start","die","destroy","rename"]}`}}.Encode()

// followEvents reads one stream of events. Its end is also the sign that the link or the gateway is gone.
func (p *proxy) followEvents(ctx context.Context) error {
	ctx, cancel := p.link.untilReset(ctx)
	defer cancel()
	events, err := p.link.open(ctx, http.MethodGet, eventsTarget)
	p.promptList() // for a user who may not watch events, the retries make this a poll
	if err != nil {
		return err
	}
	defer events.Close()
	lines := bufio.NewScanner(events)
	lines.Buffer(nil, 4<<20) // an event holds the container's labels
	for lines.Scan() {
		var event struct{ Actor struct{ ID string } }
		if json.Unmarshal(lines.Bytes(), &event) == nil && p.containers.find(event.Actor.ID) != nil {
			p.promptList()
		}
	}
	if ctx.Err() == nil {
		p.link.reset()
	}
	return cmp.Or(lines.Err(), io.EOF)
}

func (p *proxy) promptList() { prompt(p.stale) }

// prompt wakes whoever waits on a channel with room for one, unless they are already due to wake.
func prompt(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// listWhenPrompted waits for a prompt, and brings the records up to date.
func (p *proxy) listWhenPrompted(ctx context.Context) error {
	select {
	case <-p.stale:
	case <-ctx.Done():
		return nil
	}
	ctx, cancel := p.link.untilReset(ctx)
	defer cancel()
	err := p.reconcile(ctx)
	if err != nil {
		p.promptList()
	}
	pause(ctx, 50*time.Millisecond) // a burst of events makes one list
	return err
}

// listed is a row of the list of containers.
type listed struct {
	ID    string `json:"Id"`
	Names []string
	State string
}

// name leaves out the names that links give.
func (l listed) name() string {
	for _, name := range l.Names {
		if strings.LastIndex(name, "/") == 0 {
			return name[1:]
		}
	}
	return ""
}

func (l listed) holdsPorts() bool {
	return slices.Contains([]string{container.StateRunning, container.StatePaused, container.StateRestarting}, l.State)
}

// reconcile opens the ports of the recorded containers that run, closes the others, and forgets those that are gone.
func (p *proxy) reconcile(ctx context.Context) error {
	c := p.containers
	c.mu.Lock()
	c.clock++
	asOf := c.clock
	none := len(c.records) == 0
	c.mu.Unlock()
	if none {
		return nil
	}
	var list []listed
	if err := p.link.get(ctx, "/containers/json?all=1", &list); err != nil {
		return err
	}
	rows := map[string]listed{}
	for _, row := range list {
		rows[row.ID] = row
	}
	if !c.apply(rows, asOf) {
		p.promptList()
	}
	return nil
}

// apply reports false if a record has changed since the list was asked for. A start under way prompts a list when it ends.
func (c *containers) apply(rows map[string]listed, asOf uint64) (current bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	settled := func(r *record) bool { return r.starting == 0 && r.changed <= asOf }
	changed := c.forget(func(r *record) bool { return settled(r) && rows[r.ID].ID == "" })
	current = true
	var running []*record
	for _, r := range c.records {
		if !settled(r) {
			current = current && r.starting > 0
			continue
		}
		row := rows[r.ID]
		changed = changed || r.Name != row.name()
		r.Name = row.name()
		r.changed = asOf // so that an older list that arrives later is left aside
		if row.holdsPorts() {
			running = append(running, r)
		} else {
			r.closePorts()
		}
	}
	for _, r := range running { // after the closing, which may free their numbers
		if err := c.openPorts(r); err != nil {
			c.log.Error("cannot forward", "container", r.Name, "error", err)
		}
	}
	if changed {
		_ = c.save() // it is logged, and the next list corrects the records
	}
	return current
}
