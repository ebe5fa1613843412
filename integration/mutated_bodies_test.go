package integration

import (
	"encoding/json"
	"flag"
	"maps"
	"math"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"dockgate/engine"
	"dockgate/integration/testbed"
)

var (
	mutationCount = flag.Int("mutations", 4, "the most mutated bodies to send on each route")
	mutationSeed  = flag.Uint64("mutation-seed", 1, "chooses those bodies")
)

// mutatedRoute is a good request and the calls that make the daemon use what it stored. In both, @
// is a new name, {running} a running container, {image} the image's ID, and {id} the latest Id.
type mutatedRoute struct {
	target, body string
	then         []string
}

func startAndRemove(hostConfig, image string) []string {
	return []string{
		`POST /containers/create?name=@ {"Image":"` + image + `","Cmd":["true"],"HostConfig":` + hostConfig + `}`,
		"POST /containers/@/start", "GET /containers/@/json", "DELETE /containers/@?force=1&v=1",
	}
}

var mutatedRoutes = map[string]mutatedRoute{
	"container": {
		"/containers/create?name=@", `{"Image":"busybox","Cmd":["sleep","600"],"HostConfig":{"NetworkMode":"none"}}`,
		[]string{
			"GET /containers/@/json", "POST /containers/@/start", "GET /containers/@/json", "GET /containers/json?all=1",
			"GET /containers/@/logs?stdout=1", "DELETE /containers/@?force=1&v=1",
		},
	},
	"update": {"/containers/{running}/update", `{}`, []string{"GET /containers/{running}/json"}},
	"exec": {
		"/containers/{running}/exec", `{"Cmd":["true"]}`,
		[]string{`POST /exec/{id}/start {"Detach":true}`, "GET /exec/{id}/json"},
	},
	"commit": {
		"/commit?container={running}&repo=@", `{}`,
		slices.Concat([]string{"GET /images/@/json"}, startAndRemove(`{"NetworkMode":"none"}`, "@"), []string{"DELETE /images/@"}),
	},
	"volume": {
		"/volumes/create", `{"Name":"@"}`,
		slices.Concat([]string{"GET /volumes"}, startAndRemove(`{"NetworkMode":"none","Binds":["@:/d"]}`, "busybox"), []string{"DELETE /volumes/@"}),
	},
	"network": {
		"/networks/create", `{"Name":"@"}`,
		slices.Concat([]string{"GET /networks/@"}, startAndRemove(`{"NetworkMode":"@"}`, "busybox"), []string{"DELETE /networks/{id}", "DELETE /networks/@"}),
	},
	"connect": {
		"/networks/mutated/connect", `{"Container":"{running}"}`,
		[]string{"GET /containers/{running}/json", `POST /networks/mutated/disconnect {"Container":"{running}"}`},
	},
	"service": {
		"/services/create",
		`{"Name":"@","TaskTemplate":{"ContainerSpec":{"Image":"{image}","Command":["true"]},"RestartPolicy":{"Condition":"none"}}}`,
		[]string{"GET /services/{id}?insertDefaults=1", `GET /services?status=1&filters={"name":["@"]}`},
	},
}

// A call that hangs fails the test by the client's time-out.
func TestDaemonSurvivesMutatedBodies(t *testing.T) {
	t.Parallel()
	daemon := testbed.NewSwarm(t, testbed.EngineOptions{Quiet: true}, "manager")[0]
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: daemon})
	user := hostWideEditor(t, gate)
	gate.Run(t, "grant", user.Name, "use", "privileges", "network-options")
	user.Docker(t, "network", "create", "--subnet", "10.9.0.0/24", "mutated")
	image := user.Docker(t, "inspect", "--format", "{{.Id}}", testbed.Image)

	for _, name := range slices.Sorted(maps.Keys(mutatedRoutes)) {
		t.Run(name, func(t *testing.T) {
			route := mutatedRoutes[name]
			running := user.Sleeper(t)
			admitted := 0
			bodies := route.mutations(t)
			for _, body := range bodies {
				fill := strings.NewReplacer("@", testbed.Name("mutated"), "{running}", running, "{image}", image)
				logged := len(daemon.Log())
				if route.send(t, user, fill, body) {
					admitted++
				}
				if stack := testbed.PanicIn(daemon.Log()[logged:]); stack != "" {
					t.Errorf("%s\nmade the daemon log %.1500s", body, stack)
				}
			}
			t.Logf("the daemon accepted %d of %d bodies", admitted, len(bodies))
			if admitted == 0 {
				t.Error("no body was accepted, so nothing was tried")
			}
		})
	}
	// These take the locks that a panic would have left held.
	user.Docker(t, "system", "df")
	user.Docker(t, "rmi", user.Docker(t, "commit", user.Sleeper(t, "--network", "none")))
	if stack := testbed.PanicIn(daemon.Log()); stack != "" {
		t.Errorf("the daemon logged %.1500s", stack)
	}
}

// send makes the request and, if it succeeds, the calls that follow it.
func (r mutatedRoute) send(t *testing.T, user *testbed.Client, fill *strings.Replacer, body string) (accepted bool) {
	finished := false
	defer func() {
		if !finished {
			t.Logf("while using %s", body)
		}
	}()
	reply := user.Do(t, "POST", fill.Replace(r.target), fill.Replace(body))
	accepted = reply.Status < http.StatusMultipleChoices
	var created struct{ ID string }
	_ = json.Unmarshal([]byte(reply.Body), &created) // some replies have no Id
	for i := 0; accepted && i < len(r.then); i++ {
		words := append(strings.SplitN(strings.ReplaceAll(fill.Replace(r.then[i]), "{id}", created.ID), " ", 3), "")
		user.Do(t, words[0], words[1], words[2])
	}
	finished = true
	return accepted
}

// mutations returns the good body, and then that body with one field set to one odd value.
func (r mutatedRoute) mutations(t *testing.T) []string {
	path, _, _ := strings.Cut(r.target, "?")
	route, _ := engine.Match("POST", path, nil)
	patches := oddValues(route.Body, "")
	random := rand.New(rand.NewPCG(*mutationSeed, 0))
	random.Shuffle(len(patches), func(i, j int) { patches[i], patches[j] = patches[j], patches[i] })
	bodies := []string{r.body}
	for _, patch := range patches[:min(len(patches), *mutationCount)] {
		var body any
		testbed.Check(t, json.Unmarshal([]byte(r.body), &body))
		data, err := json.Marshal(patched(body, patch))
		testbed.Check(t, err)
		bodies = append(bodies, string(data))
	}
	return bodies
}

// jsonObject is any object of a body, as mutations do not fit the API's types.
type jsonObject = map[string]any

func patched(base, patch any) any {
	into, isObject := base.(jsonObject)
	members, patchIsObject := patch.(jsonObject)
	if !isObject || !patchIsObject || len(members) == 0 {
		return patch
	}
	for key, value := range members {
		into[key] = patched(into[key], value)
	}
	return into
}

// usualMembers make an object valid enough for the daemon to look at its odd member.
var usualMembers = map[string][]jsonObject{
	"Mounts":      {{"Type": "volume", "Target": "/m"}, {"Type": "tmpfs", "Target": "/m"}},
	"Ulimits":     {{"Name": "nofile", "Soft": 512, "Hard": 512}},
	"Healthcheck": {{"Test": []string{"CMD", "true"}, "Interval": 50e6}},
	"Config":      {{"Subnet": "10.8.0.0/24"}},
	"Ports":       {{"TargetPort": 80}},
}

// usualKeys are the keys that mean something in a map.
var usualKeys = map[string][]string{
	"ExposedPorts":    {"80/tcp", "0", "/"},
	"PortBindings":    {"80/tcp", "/"},
	"Volumes":         {"/v"},
	"Tmpfs":           {"/t"},
	"EndpointsConfig": {"none", "mutated"},
	"Config":          {"max-file", "tag"},
}

// oddValues lists values for a field of type t that differ from the usual in one place.
func oddValues(t reflect.Type, name string) (values []any) {
	switch t.Kind() {
	case reflect.Pointer:
		return append(oddValues(t.Elem(), name), nil)
	case reflect.Bool:
		return []any{true}
	case reflect.String:
		if name == "Image" {
			return nil // any other name would be looked for outside
		}
		return []any{"", ":"}
	case reflect.Slice, reflect.Array:
		values = []any{[]any{}, []any{nil}}
		for _, element := range oddValues(t.Elem(), name) {
			values = append(values, []any{element})
		}
	case reflect.Map:
		for _, key := range append([]string{""}, usualKeys[name]...) {
			for _, element := range append(oddValues(t.Elem(), ""), nil) {
				values = append(values, jsonObject{key: element})
			}
		}
	case reflect.Struct:
		return oddObjects(t, name)
	default:
		return []any{-1, int64(math.MaxInt64)}
	}
	return values
}

func oddObjects(t reflect.Type, name string) []any {
	values := []any{jsonObject{}}
	usual := usualMembers[name]
	if usual == nil {
		usual = []jsonObject{{}}
	}
	for _, field := range reflect.VisibleFields(t) {
		if field.Anonymous || !field.IsExported() {
			continue
		}
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key == "" {
			key = field.Name
		}
		for _, value := range oddValues(field.Type, key) {
			for _, members := range usual {
				object := maps.Clone(members)
				object[key] = value
				values = append(values, object)
			}
		}
	}
	return values
}
