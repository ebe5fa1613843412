package connect

import (
	"net/http"
	"strings"
)

func (p *proxy) start(c call) (*http.Response, error) {
	r := p.containers.find(c.name)
	if r == nil {
		return p.link.RoundTrip(c.Request)
	}
	if p.containers.contested(r) { // the other container may have just ended
		if err := p.reconcile(c.Context()); err != nil {
			p.log.Warn("cannot list containers", "error", err)
		}
	}
	end, err := p.containers.beginStart(r)
	if err != nil {
		return nil, err
	}
	reply, err := p.link.RoundTrip(c.Request)
	end(succeeded(reply, err))
	p.promptList() // it may have ended already
	return reply, err
}

// stop also serves a removal. Only the list forgets a container, as the name may have meant another.
func (p *proxy) stop(c call) (*http.Response, error) {
	r := p.containers.find(c.name)
	reply, err := p.link.RoundTrip(c.Request)
	if r == nil || !succeeded(reply, err) {
		return reply, err
	}
	p.containers.stopped(r)
	p.promptList()
	return reply, nil
}

func (p *proxy) rename(c call) (*http.Response, error) {
	r := p.containers.find(c.name)
	reply, err := p.link.RoundTrip(c.Request)
	if r != nil && succeeded(reply, err) {
		p.containers.rename(r, nameInQuery(c))
	}
	return reply, err
}

func nameInQuery(c call) string { return strings.TrimPrefix(c.URL.Query().Get("name"), "/") }
