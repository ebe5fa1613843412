package events

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"dockgate/engine"
)

// daemon hands the test the writing end of each stream that the hub opens.
type fakeDaemon chan *io.PipeWriter

func (d fakeDaemon) RoundTrip(r *http.Request) (*http.Response, error) {
	if strings.HasPrefix(r.URL.Path, "/v9") {
		return &http.Response{StatusCode: http.StatusBadRequest, Body: io.NopCloser(strings.NewReader(`{"message":"too new"}`))}, nil
	}
	out, in := io.Pipe()
	go func() { <-r.Context().Done(); _ = out.Close() }()
	d <- in
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: out}, nil
}

func open(t *testing.T, hub *Hub, path, filters string) (io.ReadCloser, error) {
	request, err := engine.ParseTarget("GET", &url.URL{Path: path, RawQuery: url.Values{"filters": {filters}}.Encode()})
	if err != nil {
		t.Fatal(err)
	}
	reply, err := hub.Open(t.Context(), request, nil, nil)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() { _ = reply.Body.Close() })
	return reply.Body, nil
}

func TestReadersShareOneStreamAndASlowOneDelaysNobody(t *testing.T) {
	streams := make(fakeDaemon, 8)
	hub := &Hub{Daemon: streams}
	var readers []io.ReadCloser
	for range 500 {
		reply, err := open(t, hub, "/events", "")
		if err != nil {
			t.Fatal(err)
		}
		readers = append(readers, reply)
	}
	if len(streams) != 1 {
		t.Fatalf("the daemon has %d streams", len(streams))
	}
	stream, quick := <-streams, bufio.NewReader(readers[0])
	for i := range backlog + 2 {
		line := fmt.Sprintf("{\"time\":%d}\n", i)
		_, _ = io.WriteString(stream, line)
		if got, err := quick.ReadString('\n'); got != line {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	if got, err := io.ReadAll(readers[1]); len(got) > 0 || !errors.Is(err, errTooSlow) {
		t.Errorf("the slow reader got %d lines, then %v", strings.Count(string(got), "\n"), err)
	}
	for _, reader := range readers {
		_ = reader.Close()
	}
	for err := error(nil); err == nil; { // until the hub has let go
		_, err = io.WriteString(stream, "{}\n")
	}
}

func TestTheDaemonsEndAndRefusalReachTheReader(t *testing.T) {
	streams := make(fakeDaemon, 8)
	hub := &Hub{Daemon: streams}
	if _, err := open(t, hub, "/v9.0/events", ""); err == nil || engine.AsError(err).Message != "too new" {
		t.Errorf("got %v", err)
	}
	for range 2 {
		reply, _ := open(t, hub, "/events", "")
		_ = (<-streams).Close()
		if rest, err := io.ReadAll(reply); len(rest) > 0 || err != nil {
			t.Errorf("got %q, %v", rest, err)
		}
	}
}

func TestFiltersMeanWhatTheyDoInTheDaemon(t *testing.T) {
	event, _ := Decode([]byte(`{"Type":"container","Action":"exec_start: sh","scope":"local","Actor":{"ID":"abc123","Attributes":{"name":"web","image":"team/app:1","tier":"front"}}}`))
	for filters, want := range map[string]bool{
		`{"type":["container","volume"]}`:       true,
		`{"type":["volume"]}`:                   false,
		`{"event":["exec_start"]}`:              true,
		`{"event":["exec"]}`:                    false,
		`{"container":["abc"],"volume":["we"]}`: true,
		`{"container":["eb"]}`:                  false,
		`{"image":["team/app"]}`:                true,
		`{"image":["team/app:2"]}`:              false,
		`{"label":["tier","tier=front"]}`:       true,
		`{"label":["tier","other"]}`:            false,
		`{"scope":["swarm"]}`:                   false,
		`{"unknown":["ignored"]}`:               true,
	} {
		args, err := (&engine.Request{Query: url.Values{"filters": {filters}}}).Filters()
		if err != nil || passes(args, &event.Message) != want {
			t.Errorf("%s: want %v, error %v", filters, want, err)
		}
	}
}
