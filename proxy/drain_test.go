package proxy

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"time"
)

func (p *peer) echoes(t *testing.T, when string) {
	t.Helper()
	_, _ = io.WriteString(p, "hello\n")
	echoed, _ := p.in.ReadString('\n')
	expect(t, "a hijacked stream "+when, echoed, "hello")
}

func TestStoppingServesOnWhileALongRequestLasts(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(*Limits) {})
	alice := r.listenAs("alice")
	idle, followed, finite := alice(), alice(), alice()
	expect(t, "idle", idle.send(ping).answer(), "200")
	expect(t, "followed logs", followed.send("GET /containers/a/logs?follow=1").answer(), "200")
	expect(t, "logs", finite.send("GET /containers/a/logs").answer(), "200")

	r.stop()
	if rest, err := io.ReadAll(followed.in); len(rest) > 0 || err != nil {
		t.Errorf("the followed logs went on with %q, %v", rest, err)
	}
	reply, err := http.ReadResponse(idle.send(ping).in, nil)
	if err != nil || !reply.Close {
		t.Fatalf("a kept-alive connection got %+v, %v", reply, err)
	}
	_ = reply.Body.Close()
	for end := time.Now().Add(longestPause + shortestRound); time.Now().Before(end); time.Sleep(shortestRound / 2) {
		expect(t, "a new connection", alice().send(ping).answer(), "200")
	}
	expect(t, "a new endless stream", alice().send("GET /containers/endless/stats").answer(), "200")

	close(r.release)
	end, _ := finite.in.ReadString('\n')
	expect(t, "the last chunk of the logs", end, "0\r\n")
	<-r.stopped
}

func TestStoppingCutsARequestAtItsOwnDeadline(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(l *Limits) { l.Drain = 4 * time.Second })
	alice := r.listenAs("alice")
	early := alice()
	expect(t, "hijack", early.send("POST /containers/a/attach", "Upgrade: tcp").answer(), "101")

	r.stop()
	time.Sleep(2 * time.Second)
	early.echoes(t, "while the gateway drains")
	late := alice()
	expect(t, "a later hijack", late.send("POST /containers/a/attach", "Upgrade: tcp").answer(), "101")
	if _, err := early.in.ReadByte(); !errors.Is(err, io.EOF) {
		t.Errorf("after the deadline the stream gave %v", err)
	}
	late.echoes(t, "after an earlier one's deadline")
	_ = late.Close()
	<-r.stopped
}
