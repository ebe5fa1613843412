package connect

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"dockgate/client"
	"dockgate/engine"
	"dockgate/internal/drafts"
	"dockgate/proxy/portforward/wire"
)

// record is what a local create asked of this machine. The server can say whether the container
// runs and what it is called, and can add nothing else.
type record struct {
	ID    string  `json:"id"`
	Name  string  `json:"name"`
	Ports []*port `json:"ports,omitempty"`
	Binds []bind  `json:"binds,omitempty"`
	// AutoRemove is set by --rm.
	AutoRemove bool `json:"autoRemove,omitempty"`

	// starting counts the local starts under way.
	starting int
	// changed is the clock of the last local change. A list that was asked for before it is out of date.
	changed uint64
	running bool
}

// port is one published port.
type port struct {
	Target wire.Port        `json:"target"`
	Asked  engine.PortRange `json:"asked"`
	// Local is the number that it has, or last had.
	Local uint16 `json:"local,omitempty"`

	listener *listener // nil while the container is stopped
}

// bind is a local file or folder in a container.
type bind struct {
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	// Create is set for a folder that Docker makes when it is missing.
	Create bool `json:"create,omitempty"`
}

// containers holds a record for each container that has local ports or files, and keeps their ports open.
type containers struct {
	life      context.Context
	file      string
	forwarder *forwarder
	log       *slog.Logger

	mu      sync.Mutex
	records []*record
	clock   uint64
}

func (c *containers) load() error {
	drafts.ClearOf(c.file)
	err := client.ReadJSON(c.file, &c.records)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// save needs the lock.
func (c *containers) save() error {
	if c.file == "" {
		return nil
	}
	err := client.WriteJSON(c.file, c.records)
	if err != nil {
		c.log.Error("cannot save the list of containers", "error", err)
	}
	return err
}

// retire closes all ports, and writes the file no more.
func (c *containers) retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.file = ""
	c.forget(func(*record) bool { return true })
}

// touch needs the lock.
func (c *containers) touch(r *record) {
	c.clock++
	r.changed = c.clock
}

func (c *containers) add(r *record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forget(func(old *record) bool { return old.ID == r.ID })
	c.giveName(r, r.Name)
	c.records = append(c.records, r)
	return c.save()
}

// forget needs the lock. It reports whether any record matched.
func (c *containers) forget(matches func(*record) bool) bool {
	before := len(c.records)
	c.records = slices.DeleteFunc(c.records, func(r *record) bool {
		gone := matches(r)
		if gone {
			r.closePorts()
		}
		return gone
	})
	return len(c.records) < before
}

// find resolves a name as the daemon does: an ID, else a name, else the start of an ID. It returns nil if there is no record.
func (c *containers) find(name string) *record {
	c.mu.Lock()
	defer c.mu.Unlock()
	name = strings.TrimPrefix(name, "/")
	for _, matches := range []func(*record) bool{
		func(r *record) bool { return r.ID == name },
		func(r *record) bool { return r.Name == name },
		func(r *record) bool { return strings.HasPrefix(r.ID, name) },
	} {
		if i := slices.IndexFunc(c.records, matches); i >= 0 && name != "" {
			return c.records[i]
		}
	}
	return nil
}

func (c *containers) rename(r *record, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.giveName(r, name)
	if slices.Contains(c.records, r) {
		_ = c.save() // it is logged, and the next list corrects the record
	}
}

// giveName needs the lock. A container that had the name is gone, or was renamed elsewhere.
func (c *containers) giveName(r *record, name string) {
	for _, other := range c.records {
		if other.Name == name {
			other.Name = ""
		}
	}
	r.Name = name
	c.touch(r)
}

func (c *containers) stopped(r *record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.touch(r)
	if r.starting == 0 {
		r.closePorts()
	}
}

// beginStart opens the ports ahead of a start. The caller reports the outcome to end.
func (c *containers) beginStart(r *record) (end func(started bool), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wasRunning := r.running
	if err := c.openPorts(r); err != nil {
		return nil, err
	}
	r.starting++
	return func(started bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.touch(r)
		r.starting--
		if !started && !wasRunning && r.starting == 0 {
			r.closePorts()
		}
	}, nil
}

// openPorts needs the lock.
func (c *containers) openPorts(r *record) error {
	moved := false
	for _, p := range r.Ports {
		if p.listener != nil {
			continue
		}
		opened, err := c.forwarder.open(c.life, r.ID, p)
		if err != nil {
			r.closePorts()
			return err
		}
		moved = moved || opened.number != p.Local
		p.listener = opened
		p.Local = opened.number
	}
	r.running = true
	if moved {
		_ = c.save() // it is logged, and only the port's number is at stake
	}
	return nil
}

func (r *record) closePorts() {
	r.running = false
	for _, p := range r.Ports {
		if p.listener != nil {
			p.listener.close()
			p.listener = nil
		}
	}
}

// contested reports whether another container has a local port that r asks for.
func (c *containers) contested(r *record) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, other := range c.records {
		for _, held := range other.Ports {
			wants := func(p *port) bool { return p.Asked.First == held.Local && p.Target.Protocol == held.Target.Protocol }
			if other != r && held.listener != nil && slices.ContainsFunc(r.Ports, wants) {
				return true
			}
		}
	}
	return false
}

// localPorts returns the open local numbers of each of a container's ports.
func (c *containers) localPorts(id string) map[wire.Port][]uint16 {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.records, func(r *record) bool { return r.ID == id })
	if i < 0 {
		return nil
	}
	numbers := map[wire.Port][]uint16{}
	for _, p := range c.records[i].Ports {
		if p.listener != nil {
			numbers[p.Target] = append(numbers[p.Target], p.Local)
		}
	}
	return numbers
}

// each calls visit under the lock.
func (c *containers) each(visit func(*record)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, r := range c.records {
		visit(r)
	}
}

func (r *record) hasBinds() bool { return r != nil && len(r.Binds) > 0 }

// writes reports whether the container can change local files.
func (r *record) writes() bool {
	return r != nil && slices.ContainsFunc(r.Binds, func(b bind) bool { return !b.ReadOnly })
}
