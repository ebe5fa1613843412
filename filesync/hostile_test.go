//go:build linux

package filesync

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
)

// hostile is a mirror end that claims to hold claims, and records the content that it is sent.
func hostile(claims []message, got *bytes.Buffer) func(context.Context, net.Conn) {
	return func(_ context.Context, conn net.Conn) {
		defer conn.Close()
		l := newLink(conn, conn)
		for m, err := l.receive(); err == nil; m, err = l.receive() {
			answers := []message{{op: opDone, entry: m.entry}}
			switch {
			case m.op == opHello:
				answers[0].data = []byte(strings.Repeat("A", idLength))
			case m.op == opPoll:
				answers = append(claims[:len(claims):len(claims)], answers...)
			case m.op == opGet:
				answers = []message{{op: opFile, entry: entry{kind: kindFile, size: 4}}, {op: opData, data: []byte("evil")}, {op: opDone}}
			case m.op == opData, m.op == opPut && m.entry.kind == kindFile:
				got.Write(m.data)
				answers = nil
			}
			for _, answer := range answers {
				_ = l.send(answer)
			}
			_ = l.flush()
		}
	}
}

func guarded(t testing.TB) *pair {
	p := newPair(t, Options{})
	write(t, p.home, "ssh/key", "secret")
	write(t, p.here, IgnoreFile, "private", "private/key", "secret", "out", "->../ssh", ".git/config", "git")
	p.add("", false)
	return p
}

func (p *pair) wantUntouched() {
	p.Helper()
	want(p, p.home+"/ssh", "key", "secret")
	want(p, p.here+"/private", "key", "secret")
	want(p, p.here+"/.git", "config", "git")
}

func TestHostileMirrorStaysInsideTheBind(t *testing.T) {
	t.Parallel()
	p := guarded(t)
	root := FilesDir + p.here
	file := entry{kind: kindFile, size: 4}
	claims := []message{{op: opEntry, path: FilesDir + p.home + "/ssh/key", entry: file}}
	for name, e := range map[string]entry{
		"": {kind: kindDir}, "/fine": file, "/out/key": file, "/out/new": file, "/private/key": file, "/private/new": file,
		"/g": {kind: kindLink, target: "private"}, "/g/new": file, "/.git/hook": file, "/data": {kind: kindLink, target: "out"},
	} {
		claims = append(claims, message{op: opEntry, path: root + name, entry: e})
	}
	var got bytes.Buffer
	p.connectTo(hostile(claims, &got))
	p.sync()
	if _, err := p.Add(p.here+"/data", true); !errors.Is(err, ErrRefused) || read(p.here+"/fine") != "evil" {
		t.Errorf("the mirror's link was followed, or its plain file did not arrive: %v", err)
	}
	for _, m := range []message{{op: opEntry, path: root + "/../ssh/key", entry: file}, {op: opGet, path: root + "/private/key"}} {
		p.connectTo(hostile([]message{m}, &got))
		p.sessions.Wait() // the local end hangs up
	}
	p.wantUntouched()
	if strings.Contains(got.String(), "secret") || !strings.Contains(got.String(), "git") {
		t.Errorf("the mirror got %q", got.String())
	}
}

// script is a connection that gives fixed bytes, and drops what it is sent.
type script struct{ io.Reader }

func (script) Write(data []byte) (int, error) { return len(data), nil }
func (script) Close() error                   { return nil }

func encode(messages ...message) []byte {
	var stream bytes.Buffer
	l := newLink(nil, &stream)
	for _, m := range messages {
		_ = l.send(m)
	}
	_ = l.flush()
	return stream.Bytes()
}

func FuzzMirrorEnd(f *testing.F) {
	file := entry{kind: kindFile, size: 1, mode: 0o644}
	f.Add(encode(message{op: opHello, data: []byte(protocol)}, message{op: opScope, data: []byte(`{"Roots":["files/a"]}`)},
		message{op: opPoll}, message{op: opPut, path: "files/a/l", entry: entry{kind: kindLink, target: "../../.."}},
		message{op: opPut, path: "files/a/l/x", entry: file}, message{op: opData, data: []byte("x")}, message{op: opDone},
		message{op: opGet, path: "files/a/l/x"}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		top := t.TempDir()
		write(t, top, "volume/", "")
		_ = Serve(t.Context(), top+"/volume", script{bytes.NewReader(stream)})
		for name := range contents(t, top) {
			if !strings.HasPrefix(name, "volume/") {
				t.Errorf("wrote %q", name)
			}
		}
	})
}

// The fuzzer chooses one claim, whose path depends on the temporary folder, and the bytes that follow it.
func FuzzLocalEnd(f *testing.F) {
	ok := message{op: opDone}
	f.Add("/out/key", encode(ok, ok, ok, ok, ok, ok, message{op: opFile, entry: entry{kind: kindFile}}, ok))
	f.Fuzz(func(t *testing.T, name string, stream []byte) {
		p := guarded(t)
		claim := message{op: opEntry, path: FilesDir + p.here + name, entry: entry{kind: kindFile}}
		start := encode(message{op: opDone, data: make([]byte, idLength)}, ok, claim)
		_ = p.Run(t.Context(), script{bytes.NewReader(append(start, stream...))})
		p.wantUntouched()
	})
}
