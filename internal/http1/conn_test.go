package http1

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

func play(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/echo": // while the body arrives
		w.(http.Flusher).Flush()
		_, _ = io.Copy(w, r.Body)
	case "/read":
		body, err := io.ReadAll(r.Body)
		_, _ = fmt.Fprint(w, string(body), err)
	case "/sized":
		w.Header().Set("Content-Length", r.URL.RawQuery)
		_, _ = io.WriteString(w, "abc")
	case "/empty":
		w.WriteHeader(http.StatusNoContent)
	case "/split":
		w.Header().Set("X", "a\r\nInjected: 1")
	case "/slow":
		time.Sleep(2 * watchAfter)
		_, _ = fmt.Fprint(w, r.Context().Err())
	case "/abort":
		_, _ = io.WriteString(w, "part")
		panic(http.ErrAbortHandler)
	}
}

func connect(t testing.TB, handler http.HandlerFunc) *net.TCPConn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	client, _ := net.Dial("tcp", listener.Addr().String())
	server, err := listener.Accept()
	if _ = listener.Close(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	_ = client.SetDeadline(time.Now().Add(20 * time.Second))
	go NewConn(server, &Options{Header: time.Minute, Idle: time.Minute, HeaderBytes: 8192, Log: slog.New(slog.DiscardHandler)}).Serve(handler)
	return client.(*net.TCPConn)
}

// Each exchange is followed by a request that shows whether the connection went on.
func TestFramingOnTheWire(t *testing.T) {
	const (
		chunked = "HTTP/1.1 200 OK|Transfer-Encoding: chunked||"
		next    = "HTTP/1.1 204 No Content|Connection: close||"
		invalid = "HTTP/1.1 400 Bad Request|Content-Type: text/plain|Content-Length: 35|Connection: close||The request is not valid HTTP/1.1.\n"
	)
	for request, want := range map[string]string{
		"GET /sized?3 HTTP/1.1||":  "HTTP/1.1 200 OK|Content-Length: 3||abc" + next,
		"HEAD /sized?3 HTTP/1.1||": "HTTP/1.1 200 OK|Content-Length: 3||" + next,
		"GET /sized?4 HTTP/1.1||":  "HTTP/1.1 200 OK|Content-Length: 4||abc",
		"GET /sized?2 HTTP/1.1||":  "",
		"GET /split HTTP/1.1||":    "HTTP/1.1 200 OK|Content-Length: 0||" + next,
		"GET /slow HTTP/1.1||":     chunked + "5|<nil>|0||" + next,
		"GET /abort HTTP/1.1||":    chunked + "4|part|",
		"GET /read HTTP/1.0||":     "HTTP/1.1 200 OK|Connection: close||<nil>",

		"POST /read HTTP/1.1|Content-Length: 2||hi":                                  chunked + "7|hi<nil>|0||" + next,
		"POST /read HTTP/1.1|Content-Length: 2|Expect: 100-continue||hi":             "HTTP/1.1 100 Continue||" + chunked + "7|hi<nil>|0||" + next,
		"POST /read HTTP/1.1|Content-Length: 1|Transfer-Encoding: chunked||2|hi|0||": chunked + "7|hi<nil>|0||" + next,
		"POST /empty HTTP/1.1|Content-Length: 25||GET /sized?3 HTTP/1.1||":           next, // an unread body is never a request
		"POST /read HTTP/1.1|Transfer-Encoding : chunked||0||":                       invalid,
		"POST /read HTTP/1.1|Content-Length: 1|Content-Length: 2||hi":                invalid,
		"POST /read HTTP/1.1|Transfer-Encoding: gzip||":                              invalid,
		"PRI * HTTP/2.0||SM||": invalid,
	} {
		client := connect(t, play)
		_, _ = io.WriteString(client, strings.ReplaceAll(request+"GET /empty HTTP/1.1|Connection: close||", "|", "\r\n"))
		reply, _ := io.ReadAll(client)
		if got := strings.ReplaceAll(string(reply), "\r\n", "|"); got != want {
			t.Errorf("%s\n got %q\nwant %q", request, got, want)
		}
	}
}

func TestTheReplyFlowsWhileTheBodyArrives(t *testing.T) {
	client := connect(t, play)
	_, _ = io.WriteString(client, "POST /echo HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n4\r\none\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(client), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	defer client.Close() // first, as closing the body reads it
	if line, err := bufio.NewReader(reply.Body).ReadString('\n'); line != "one\n" {
		t.Errorf("got %q, %v", line, err)
	}
}

func TestALeavingClientEndsTheRequest(t *testing.T) {
	for _, request := range []string{
		"GET / HTTP/1.1\r\n\r\n",
		"GET / HTTP/1.1\r\n\r\nGE",
		"POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\nx",
		"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nx",
	} {
		ended := make(chan struct{})
		client := connect(t, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
			close(ended)
		})
		_, _ = io.WriteString(client, request)
		_ = client.Close()
		select {
		case <-ended:
		case <-time.After(20 * time.Second):
			t.Errorf("%q went on", request)
		}
	}
}

// Whatever bytes arrive, the handler must get just the requests that net/http's parser finds in them, in order.
func FuzzConn(f *testing.F) {
	f.Add("GET /a HTTP/1.1\r\n\r\nPOST /read HTTP/1.1\r\nContent-Length: 3\r\n\r\nabcGET /b HTTP/1.1\r\n\r\n")
	f.Add("POST /read HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nT: 1\r\n\r\nGET /b HTTP/1.0\r\n\r\n")
	f.Fuzz(func(t *testing.T, input string) {
		var want strings.Builder
		for in := bufio.NewReader(strings.NewReader(input)); ; {
			r, err := http.ReadRequest(in)
			if err != nil {
				break
			}
			fmt.Fprintln(&want, r.Method, r.URL)
			if _, err := io.Copy(io.Discard, r.Body); err != nil {
				break
			}
		}
		seen := make(chan string, len(input))
		client := connect(t, func(_ http.ResponseWriter, r *http.Request) {
			if seen <- fmt.Sprintln(r.Method, r.URL); r.URL.Path == "/read" {
				_, _ = io.Copy(io.Discard, r.Body)
			}
		})
		_, _ = io.WriteString(client, input)
		_ = client.CloseWrite()
		_, _ = io.Copy(io.Discard, client)
		_ = client.SetLinger(0) // or a long run would use up the ports
		got := ""
		for len(seen) > 0 {
			got += <-seen
		}
		if !strings.HasPrefix(want.String(), got) {
			t.Errorf("the handler got\n%swhere the parser finds\n%s", got, want.String())
		}
	})
}
