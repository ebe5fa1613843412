// Ryuk stands in for Testcontainers' reaper, whose image the tests cannot pull. It speaks the same
// protocol: a client sends a line of filters and gets "ACK", and when the last client leaves,
// whatever matches is removed through /var/run/docker.sock.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

var docker = http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
	return net.Dial("unix", "/var/run/docker.sock")
}}}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func call(method, path string, into any) {
	reply := must(docker.Do(must(http.NewRequest(method, "http://docker"+path, nil))))
	defer reply.Body.Close()
	body := must(io.ReadAll(reply.Body))
	if reply.StatusCode >= 300 || into != nil && json.Unmarshal(body, into) != nil {
		log.Fatalf("%s %s: %s: %s", method, path, reply.Status, body)
	}
}

func main() {
	log.SetOutput(os.Stdout)
	call("GET", "/_ping", nil)
	listener := must(net.Listen("tcp", ":8080"))
	log.Print("level=INFO msg=Started address=", listener.Addr())
	var clients atomic.Int32
	var filters sync.Map // of lines
	go func() {
		for {
			client := must(listener.Accept())
			clients.Add(1)
			go func() {
				defer clients.Add(-1)
				defer client.Close()
				for lines := bufio.NewScanner(client); lines.Scan(); {
					filters.Store(lines.Text(), true)
					must(fmt.Fprintln(client, "ACK"))
				}
			}()
		}
	}()
	for reaped := false; !reaped; time.Sleep(100 * time.Millisecond) {
		for line := range filters.Range {
			if clients.Load() == 0 {
				filter := asSets(must(url.ParseQuery(line.(string))))
				reap("filters=" + url.QueryEscape(string(must(json.Marshal(filter)))))
				reaped = true
			}
		}
	}
}

func asSets(filter url.Values) map[string]map[string]bool {
	sets := map[string]map[string]bool{}
	for key, values := range filter {
		sets[key] = map[string]bool{}
		for _, value := range values {
			sets[key][value] = true
		}
	}
	return sets
}

func reap(query string) {
	type object struct {
		ID, Name string
		Labels   map[string]string
	}
	var containers, networks, images []object
	var volumes struct{ Volumes []object }
	call("GET", "/containers/json?all=1&"+query, &containers)
	call("GET", "/networks?"+query, &networks)
	call("GET", "/volumes?"+query, &volumes)
	call("GET", "/images/json?"+query, &images)
	for _, c := range containers {
		if c.Labels["org.testcontainers.ryuk"] != "true" {
			call("DELETE", "/containers/"+c.ID+"?force=1&v=1", nil)
		}
	}
	for _, n := range networks {
		call("DELETE", "/networks/"+n.ID, nil)
	}
	for _, v := range volumes.Volumes {
		call("DELETE", "/volumes/"+v.Name+"?force=1", nil)
	}
	for _, i := range images {
		call("DELETE", "/images/"+i.ID, nil)
	}
}
