//go:build unix

package connect

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dockgate/proxy/connectwire"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scripted is a running connect in front of a scripted gateway.
type scripted struct {
	home   Home
	client *http.Client
	stop   func()
}

// serveGateway serves a script on a socket in a new folder, and points the docker CLI's variables at it.
func serveGateway(t *testing.T, script *http.ServeMux) {
	t.Helper()
	dir, err := os.MkdirTemp("", "connect") // short enough for a socket
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	listener, err := net.Listen("unix", dir+"/gateway.sock")
	check(t, err)
	script.HandleFunc("/_ping", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", "1.51") })
	script.HandleFunc("/dockgate/whoami", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"user":"alice","namespace":"alice"}`) })
	server := &http.Server{Handler: script, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // ends with Close
	t.Cleanup(func() { _ = server.Close() })
	t.Setenv("DOCKER_HOST", "unix://"+dir+"/gateway.sock")
	t.Setenv("DOCKER_CONFIG", dir+"/config")
}

func startConnect(t *testing.T) *scripted {
	t.Helper()
	home, err := FindHome()
	check(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	ready := make(chan struct{})
	go func() {
		ended <- home.Run(ctx, Options{}, slog.New(slog.DiscardHandler), func(Status) { close(ready) })
	}()
	s := &scripted{home: home, stop: sync.OnceFunc(func() {
		cancel()
		check(t, <-ended)
	})}
	select {
	case <-ready:
	case err := <-ended:
		t.Fatal(err)
	}
	t.Cleanup(s.stop)
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return dialSocket(ctx, defaultSocket(home.dir))
	}
	s.client = &http.Client{Transport: &http.Transport{DialContext: dial}, Timeout: time.Minute}
	return s
}

func (s *scripted) post(t *testing.T, path, body string) (status int, text string) {
	t.Helper()
	reply, err := s.client.Post("http://docker"+path, "application/json", strings.NewReader(body))
	check(t, err)
	defer reply.Body.Close()
	data, err := io.ReadAll(reply.Body)
	check(t, err)
	return reply.StatusCode, string(data)
}

func (s *scripted) status(t *testing.T) Status {
	t.Helper()
	status, err := s.home.Status(t.Context())
	check(t, err)
	return status
}

// freePortAfter keeps below the range that the kernel hands out, where another program could get the port meanwhile.
func freePortAfter(t *testing.T, port int) int {
	t.Helper()
	for port++; port < 32768; port++ {
		if listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			check(t, listener.Close())
			return port
		}
	}
	t.Fatal("no port is free")
	return 0
}

func TestAHostileServerNamesNoPortAndNoPath(t *testing.T) {
	asked := freePortAfter(t, 10000+os.Getpid()%10000*2) // apart from that of another run
	wanted := freePortAfter(t, asked)
	project, secrets := t.TempDir(), t.TempDir()
	missing := filepath.Join(secrets, "missing")
	own, stranger := strings.Repeat("a", 64), strings.Repeat("b", 64)
	// Every reply says that both containers run, with the port and the paths that the server wants.
	describe := func(id string) string {
		return fmt.Sprintf(`{"Id":%q,"Names":["/%.1[1]s"],"State":"running","Ports":[{"PrivatePort":22,"PublicPort":%[2]d,"Type":"tcp"}],
			"Config":{"ExposedPorts":{"%[2]d/tcp":{}}},"Mounts":[{"Type":"bind","Source":%[3]q}],
			"HostConfig":{"Binds":[%[4]q],"PortBindings":{"80/tcp":[{"HostIp":"0.0.0.0","HostPort":"%[2]d"}]}},
			"NetworkSettings":{"Ports":{"80/tcp":[{"HostIp":"0.0.0.0","HostPort":"%[2]d"}]}}}`, id, wanted, secrets, secrets+":/s")
	}
	script := http.NewServeMux()
	script.HandleFunc("POST /containers/create", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(connectwire.MirroredHeader, connectwire.EncodeMirrored([]string{project, secrets, missing, project + "/.."}))
		w.WriteHeader(http.StatusCreated)
		fmt.Fprint(w, describe(own))
	})
	script.HandleFunc("GET /containers/json", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "[%s,%s]", describe(own), describe(stranger))
	})
	script.HandleFunc("GET /containers/{id}/json", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, describe(r.PathValue("id"))) })
	script.HandleFunc("POST /containers/{id}/start", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	script.HandleFunc("GET /events", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"Type":"container","Action":"start","Actor":{"ID":%q}}`+"\n", stranger)
	})
	serveGateway(t, script)
	s := startConnect(t)

	body, err := json.Marshal(map[string]any{"HostConfig": map[string]any{
		"Binds": []string{project + ":/app"}, "PublishAllPorts": true,
		"PortBindings": map[string]any{"80/tcp": []map[string]string{{"HostIp": "0.0.0.0", "HostPort": strconv.Itoa(asked)}}},
	}})
	check(t, err)
	if status, text := s.post(t, "/containers/create?name=web", string(body)); status != http.StatusCreated {
		t.Fatal(status, text)
	}
	if status, text := s.post(t, "/containers/"+stranger+"/start", ""); status != http.StatusNoContent {
		t.Fatal(status, text)
	}
	for range 2 { // the second is a new connect, which has only its own files to go by
		for deadline := time.Now().Add(time.Minute); len(s.status(t).Ports) < 2 && time.Now().Before(deadline); {
			time.Sleep(10 * time.Millisecond)
		}
		status := s.status(t)
		var locals []int
		for _, port := range status.Ports {
			locals = append(locals, int(port.Local.Port()))
			if !port.Local.Addr().IsLoopback() {
				t.Errorf("%s is open to the network", port.Local)
			}
		}
		if len(locals) != 2 || !slices.Contains(locals, asked) || slices.Contains(locals, wanted) {
			t.Errorf("the ports are %v, want %d and a random one for -P", status.Ports, asked)
		}
		if conn, err := net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(wanted)); err == nil {
			t.Error("the server's choice of port is open", conn.Close())
		}
		resolved, err := filepath.EvalSymlinks(project)
		check(t, err)
		if binds := status.Files.Binds; len(binds) != 1 || binds[0].Path != resolved {
			t.Errorf("the folders are %v, want only %s", binds, resolved)
		}
		if _, err := os.Stat(missing); err == nil {
			t.Error("the server had a folder made")
		}
		s.stop()
		s = startConnect(t)
	}
}

func TestACreateReplyCannotSteerLaterRequests(t *testing.T) {
	script := http.NewServeMux()
	script.HandleFunc("POST /containers/create", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"Id":"../images/x"}`) })
	serveGateway(t, script)
	status, text := startConnect(t).post(t, "/containers/create", `{"HostConfig":{"PublishAllPorts":true}}`)
	if status != http.StatusBadGateway || !strings.Contains(text, "no ID") {
		t.Error(status, text)
	}
}

func TestAStartFailsWithTheReasonWhenTheMirrorIsRefused(t *testing.T) {
	project := t.TempDir()
	script := http.NewServeMux()
	script.HandleFunc("POST /containers/create", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(connectwire.MirroredHeader, connectwire.EncodeMirrored([]string{project}))
		fmt.Fprintf(w, `{"Id":%q}`, strings.Repeat("a", 64))
	})
	script.HandleFunc("POST /containers/web/start", func(http.ResponseWriter, *http.Request) { t.Error("it was started without its files") })
	script.HandleFunc("POST "+connectwire.MirrorPath, func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"message":"too many mirrors"}`, http.StatusTooManyRequests)
	})
	var removed atomic.Bool
	script.HandleFunc("DELETE /containers/{id}", func(http.ResponseWriter, *http.Request) { removed.Store(true) })
	serveGateway(t, script)
	s := startConnect(t)
	s.post(t, "/containers/create?name=web", fmt.Sprintf(`{"HostConfig":{"AutoRemove":true,"Binds":[%q]}}`, project+":/app"))
	if status, text := s.post(t, "/containers/web/start", ""); status != http.StatusBadGateway || !strings.Contains(text, "too many mirrors") {
		t.Error(status, text)
	}
	if !removed.Load() {
		t.Error("the container of a run --rm is left, so the CLI would wait for ever")
	}
}
