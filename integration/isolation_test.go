package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"dockgate/engine"
	"dockgate/integration/testbed"
	"dockgate/proxy/images"
)

// victim is a set of objects that bob must not reach, with every way to spell each.
type victim struct {
	spellings map[engine.Kind][]string
	inspects  []string // paths on the raw socket
}

func idOf(t testing.TB, reply testbed.Reply) string {
	t.Helper()
	var made struct{ ID, Name string }
	if reply.Decode(t, &made); made.ID+made.Name == "" {
		t.Fatal(reply)
	}
	return made.ID + made.Name
}

func newVictim(t *testing.T, owner *testbed.Client, prefix string) victim {
	v := victim{spellings: map[engine.Kind][]string{}}
	add := func(kind engine.Kind, name, id, inspect string) {
		v.spellings[kind] = append(v.spellings[kind], name, prefix+name, id, id[:min(len(id), 12)])
		v.inspects = append(v.inspects, inspect)
	}
	running := owner.Sleeper(t, "--network", "none", "-v", "/anonymous")
	id := owner.Docker(t, "inspect", "-f", "{{.Id}}", running)
	add(engine.Container, running, id, "/containers/"+id+"/json")
	exec := idOf(t, owner.Do(t, "POST", "/containers/"+id+"/exec", `{"Cmd":["true"]}`))
	add(engine.Exec, exec, exec, "/exec/"+exec+"/json")
	anonymous := owner.Docker(t, "inspect", "-f", "{{(index .Mounts 0).Name}}", id)
	add(engine.Volume, anonymous, anonymous, "/volumes/"+anonymous)

	// What nothing uses is what a prune would take.
	name := testbed.Name("idle")
	id = owner.Docker(t, "create", "--network", "none", "--name", name, testbed.Image)
	add(engine.Container, name, id, "/containers/"+id+"/json")
	owner.Docker(t, "volume", "create", name)
	add(engine.Volume, name, name, "/volumes/"+prefix+name)
	id = owner.Docker(t, "network", "create", name)
	add(engine.Network, name, id, "/networks/"+id)
	name = testbed.Name("picture")
	for _, id := range []string{loadImage(t, owner, name, name+":latest"), loadImage(t, owner, "nameless"+name)} {
		v.spellings[engine.Image] = append(v.spellings[engine.Image], id, id[7:], id[7:19], name+"@"+id)
		v.inspects = append(v.inspects, "/images/"+id+"/json")
		if prefix != "" {
			stored, _ := images.Namespace(owner.Name).Stored(name)
			v.spellings[engine.Image] = append(v.spellings[engine.Image], stored, images.Namespace(owner.Name).Hidden(id))
		}
	}
	v.spellings[engine.Image] = append(v.spellings[engine.Image], name)
	for kind, spellings := range v.spellings {
		v.spellings[kind] = slices.Compact(slices.Sorted(slices.Values(spellings)))
	}
	return v
}

func (v victim) state(t testing.TB, raw *testbed.Client) (state []string) {
	for _, path := range v.inspects {
		state = append(state, raw.Do(t, "GET", path, "").String())
	}
	return state
}

// bodyWith has a body for each cell in one, with %s for the name.
var bodyWith = map[string]string{
	"Image":                             `{"Image":"%s"}`,
	"HostConfig.Mounts[image].Source":   `{"Image":"busybox","HostConfig":{"Mounts":[{"Type":"image","Source":"%s","Target":"/m"}]}}`,
	"HostConfig.Mounts[volume].Source":  `{"Image":"busybox","HostConfig":{"Mounts":[{"Type":"volume","Source":"%s","Target":"/m"}]}}`,
	"HostConfig.Binds":                  `{"Image":"busybox","HostConfig":{"Binds":["%s:/m"]}}`,
	"HostConfig.VolumesFrom":            `{"Image":"busybox","HostConfig":{"VolumesFrom":["%s:ro"]}}`,
	"HostConfig.PidMode":                `{"Image":"busybox","HostConfig":{"PidMode":"container:%s"}}`,
	"HostConfig.IpcMode":                `{"Image":"busybox","HostConfig":{"IpcMode":"container:%s"}}`,
	"HostConfig.NetworkMode[container]": `{"Image":"busybox","HostConfig":{"NetworkMode":"container:%s"}}`,
	"HostConfig.NetworkMode":            `{"Image":"busybox","HostConfig":{"NetworkMode":"%s"}}`,
	"HostConfig.Links":                  `{"Image":"busybox","HostConfig":{"Links":["%s:alias"]}}`,

	"NetworkingConfig.EndpointsConfig":             `{"Image":"busybox","NetworkingConfig":{"EndpointsConfig":{"%s":{}}}}`,
	"NetworkingConfig.EndpointsConfig.*.NetworkID": `{"Image":"busybox","NetworkingConfig":{"EndpointsConfig":{"mine":{"NetworkID":"%s"}}}}`,

	"Name":                     `{"Name":"%s"}`,
	"ConfigFrom.Network":       `{"Name":"derived","ConfigFrom":{"Network":"%s"}}`,
	"Container":                `{"Container":"%s","Force":true}`,
	"EndpointConfig.NetworkID": `{"Container":"mine","EndpointConfig":{"NetworkID":"%s"}}`,
}

var pathSlot = regexp.MustCompile(`\{\*?\}`)

// attempt builds a call on route with name in cell, and bob's own "mine" wherever else one is needed.
func attempt(t testing.TB, route *engine.Route, field *engine.RequestField, name string) (path, body string) {
	inPath, query := "mine", url.Values{}
	switch {
	case route.Right == "create containers":
		body = `{"Image":"busybox"}`
	case route.Resource == "networks" && route.Subresource != "":
		body = `{"Container":"mine"}`
	case route.Subresource == "exec" && route.Body != nil:
		body = `{"Cmd":["true"]}`
	case route.Resource == "events":
		query = url.Values{"since": {"1"}, "until": {"2000000"}}
	case route.Verb == "list" && route.Resource == "containers":
		query.Set("all", "1")
	case route.Right == "get images/search":
		query.Set("term", "registry.test:"+testbed.Port()+"/mine")
	case route.Right == "create images/tag":
		query.Set("repo", "copy")
	case route.Right == "deletecollection images":
		query.Set("filters", `{"dangling":["false"]}`)
	case route.Right == "deletecollection volumes":
		query.Set("filters", `{"all":["true"]}`)
	}
	if route.When != "" {
		query.Set(route.When, "mine")
	}
	switch {
	case field == nil:
	case field.Where == "path":
		inPath = name
	case field.Where == "?networkmode[container]":
		query.Set("networkmode", "container:"+name)
	case field.Where[0] == '?':
		query.Set(string(field.Where[1:]), name)
	case strings.HasPrefix(string(field.Where), "filters."):
		query.Set("filters", fmt.Sprintf(`{%q:[%q]}`, strings.TrimPrefix(string(field.Where), "filters."), name))
	case bodyWith[string(field.Where)] == "":
		t.Fatalf("%s: bodyWith has no row for %s", route.Endpoint, field.Where)
	default:
		body = fmt.Sprintf(bodyWith[string(field.Where)], name)
	}
	return pathSlot.ReplaceAllString(route.Path, inPath) + "?" + query.Encode(), body
}

// intruder has every right in his namespace, so that only the namespace itself can stop him.
type intruder struct{ tenant }

func newIntruder(t *testing.T, gate *testbed.Gateway) intruder {
	name := testbed.Name("bob")
	bob := intruder{tenant{gate.AddUser(t, name, "--role", "cluster-admin"), "ns-" + name + "__"}}
	gate.Run(t, "grant", name, "use", "hostimages", testbed.Image)
	bob.furnish(t)
	return bob
}

func (b intruder) furnish(t testing.TB) {
	b.Do(t, "POST", "/networks/create", `{"Name":"mine"}`)
	b.Do(t, "POST", "/images/busybox/tag?repo=mine", "")
	b.Do(t, "POST", "/containers/create?name=mine", `{"Image":"busybox"}`)
}

var whatChanceDecides = regexp.MustCompile(`[0-9a-f]{64}|\d{4}-\d\d-\d\dT[^"]*`)

// try makes the call, undoes what it made, and returns the result with the name taken out.
func (b intruder) try(t testing.TB, route *engine.Route, field *engine.RequestField, name string) string {
	path, body := attempt(t, route, field, name)
	reply := b.Do(t, route.Method, path, body)
	if reply.Status < http.StatusMultipleChoices && !route.Reads() {
		b.Do(t, "POST", "/containers/prune", "")
		b.Do(t, "DELETE", "/volumes/"+name, "")
		b.Do(t, "DELETE", "/networks/"+name, "")
		b.Do(t, "DELETE", "/images/"+name, "")
		b.furnish(t)
	}
	return fmt.Sprint(reply.Status, " ", whatChanceDecides.ReplaceAllString(strings.ReplaceAll(reply.Body, name, "NAME"), "?"))
}

// absentLike is a name of the same form as name, that nothing has.
func absentLike(name string) string {
	if start := strings.LastIndexByte(name, ':') + 1; engine.MayBeID(name[start:]) {
		return name[:start] + strings.Repeat("0123abcd", 8)[:len(name)-start]
	}
	return name[:len(name)-1] + "x"
}

func TestEveryCellTreatsOthersObjectsAsMissing(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw, alice, bob := gate.Engine.Raw(t), newTenant(t, gate, "alice"), newIntruder(t, gate)
	victims := []victim{newVictim(t, alice.Client, alice.prefix), newVictim(t, raw, "")}
	wantReply(t, offerPaths(t, alice, "/src").create(t, ownMachine, "mirrored", "/src:/src"), http.StatusCreated, "")
	mirror := mirrorsOf(t, gate, alice)[0]
	victims = append(victims, victim{
		spellings: map[engine.Kind][]string{engine.Volume: {mirror, strings.TrimPrefix(mirror, alice.prefix)}},
		inspects:  []string{"/volumes/" + mirror},
	})
	spellings := map[engine.Kind][]string{}
	var before []string
	for _, v := range victims {
		before = append(before, v.state(t, raw)...)
		for kind, names := range v.spellings {
			spellings[kind] = append(spellings[kind], names...)
		}
	}

	tried := 0
	for _, route := range engine.Routes {
		hostWide := slices.Contains(strings.Fields("swarm services tasks nodes secrets configs plugins"), route.Resource) || strings.HasPrefix(route.Path, "/debug")
		if hostWide || !slices.ContainsFunc(route.Fields, func(field engine.RequestField) bool { return field.Main }) {
			path, body := attempt(t, route, nil, "")
			reply := bob.Do(t, route.Method, path, body)
			if bob.furnish(t); hostWide && !strings.Contains(reply.Body, "concerns the whole host") && !strings.Contains(reply.Body, "no such object") {
				t.Errorf("%s in a namespace: %v", route.Endpoint, reply)
			}
			for _, names := range spellings {
				if i := slices.IndexFunc(names, func(name string) bool { return strings.Contains(reply.Body, name) }); i >= 0 {
					t.Errorf("%s shows %s: %v", route.Endpoint, names[i], reply)
				}
			}
		}
		for _, field := range route.Fields {
			for _, name := range spellings[field.Kind] {
				// A pull and a look-up name what a registry has. The tests of images cover them, with one.
				if hostWide || route.Subresource == "pull" || route.Subresource == "distribution" {
					break
				}
				tried++
				if got, want := bob.try(t, route, &field, name), bob.try(t, route, &field, absentLike(name)); got != want {
					t.Errorf("%s with %s in %s gave\n%s\nbut a missing one gives\n%s", route.Endpoint, name, field.Where, got, want)
				}
			}
		}
	}
	var after []string
	for _, v := range victims {
		after = append(after, v.state(t, raw)...)
	}
	if !slices.Equal(before, after) {
		t.Errorf("before:\n%s\nafter:\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
	t.Logf("tried %d pairs of calls", tried)
}

// A mount that succeeds proves nothing by its status, so this looks at what it holds.
func TestOthersVolumesCannotBeMounted(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	alice.Docker(t, "run", "--name", "writer", "--network", "none", "-v", "data:/a", "-v", "/b", testbed.Image, "touch", "/a/secret", "/b/secret")
	anonymous := alice.Docker(t, "inspect", "-f", `{{range .Mounts}}{{if ne .Name "data"}}{{.Name}}{{end}}{{end}}`, "writer")
	look := func(user tenant) string {
		return user.Docker(t, "run", "--rm", "--network", "none", "-v", "data:/m/plain", "-v", alice.prefix+"data:/m/stored", "-v", anonymous+":/m/anonymous", testbed.Image, "find", "/m", "-type", "f")
	}
	wantLines(t, "bob", look(bob))
	wantLines(t, "alice", look(alice), "/m/plain/secret", "/m/anonymous/secret")

	planted := bob.Docker(t, "volume", "create", "--label", "dockgate.namespace="+alice.Name)
	alice.Refused(t, "no such volume", "volume", "inspect", planted)
	bob.Docker(t, "volume", "inspect", planted)
}

func TestIsolationHoldsWhileNamesChangeAndTheGatewayIsKilled(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{})
	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	// call tolerates the gateway's absence.
	call := func(user tenant, method, path, body string) (status int, seen struct {
		Config struct{ Hostname string }
		ID     string
	}) {
		request, _ := http.NewRequest(method, user.URL(path), strings.NewReader(body))
		request.Header.Set("Content-Type", "application/json")
		reply, err := user.HTTP.Do(request)
		if err == nil {
			_ = json.NewDecoder(reply.Body).Decode(&seen) // most replies have no such fields
			status, _ = reply.StatusCode, reply.Body.Close()
		}
		return status, seen
	}
	create := func(user tenant, name string) string {
		_, made := call(user, "POST", "/containers/create?name="+name, `{"Image":"busybox","Hostname":"`+user.Name+`","HostConfig":{"NetworkMode":"none"}}`)
		return made.ID
	}
	kept := create(alice, "kept")

	var latest atomic.Pointer[string] // alice's newest ID
	latest.Store(&kept)
	var rounds atomic.Int32 // of bob's
	ctx, stop := context.WithCancel(t.Context())
	var users sync.WaitGroup
	defer users.Wait()
	defer stop()
	users.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			if id := create(alice, "cafe"); id != "" {
				latest.Store(&id)
			}
			call(alice, "POST", "/containers/cafe/rename?name=web", "")
			call(alice, "DELETE", "/containers/web", "")
		}
	})
	users.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			if create(bob, "web") != "" {
				rounds.Add(1)
			}
			id := *latest.Load()
			for _, name := range []string{"web", "cafe", "kept", alice.prefix + "web", id, id[:12], kept} {
				if _, seen := call(bob, "GET", "/containers/"+name+"/json", ""); seen.Config.Hostname == alice.Name {
					t.Errorf("bob inspected alice's container as %s", name)
				}
				if status, _ := call(bob, "DELETE", "/containers/"+name, ""); status == http.StatusNoContent && name != "web" {
					t.Errorf("bob removed %s", name)
				}
			}
		}
	})
	for range 3 {
		goal := rounds.Load() + 5
		testbed.Eventually(t, "bob to get through", func() bool { return rounds.Load() >= goal })
		gate.Process.Kill()
		gate.Start(t)
	}
	wantLines(t, "alice's container after the kills", alice.Docker(t, "inspect", "-f", "{{.Id}}", "kept"), kept)
	bob.Refused(t, "No such container", "container", "inspect", kept)
}
