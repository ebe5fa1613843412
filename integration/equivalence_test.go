package integration

import (
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"dockgate/integration/testbed"
)

// A step is one call. In its path and body, {c}, {v} and {n} become the name of a container,
// volume or network, and {C} and {N} a name, an ID or a prefix.
type step struct {
	weight             int
	method, path, body string
}

// filled returns the path and the body with their slots filled in.
func (s step) filled(fill func(string) string) (path, body string) {
	path = fill(s.path)
	if start, filters, found := strings.Cut(path, "filters="); found {
		path = start + "filters=" + url.QueryEscape(filters)
	}
	return path, fill(s.body)
}

// walk yields count steps, each as often as its weight says, with a seed for the choices in it.
func walk(steps []step, seed uint64, count int) iter.Seq2[step, uint64] {
	var weighted []step
	for _, s := range steps {
		weighted = append(weighted, slices.Repeat([]step{s}, s.weight)...)
	}
	return func(yield func(step, uint64) bool) {
		random := rand.New(rand.NewPCG(seed, 1))
		for range count {
			if !yield(weighted[random.IntN(len(weighted))], random.Uint64()) {
				return
			}
		}
	}
}

func filtered(path, filters string) string { return path + "filters=" + filters }

const sleeper = `"Image":"busybox:latest","Cmd":["sleep","600"],"StopTimeout":0`

var everydaySteps = []step{
	{4, "POST", "/containers/create?name={c}", `{` + sleeper + `,"Labels":{"tier":"{v}"},"HostConfig":{"NetworkMode":"bridge"}}`},
	{3, "POST", "/containers/create?name={c}", `{` + sleeper + `,"HostConfig":{"NetworkMode":"none","Binds":["{v}:/a"],"Mounts":[{"Type":"volume","Source":"{v}","Target":"/b"}]}}`},
	{2, "POST", "/containers/create?name={c}", `{` + sleeper + `,"Volumes":{"/anonymous":{}},"HostConfig":{"NetworkMode":"none"}}`},
	{3, "POST", "/containers/create?name={c}", `{` + sleeper + `,"HostConfig":{"NetworkMode":"{n}"}}`},
	{1, "POST", "/containers/create?name={c}", `{` + sleeper + `,"HostConfig":{"VolumesFrom":["{C}"]},"NetworkingConfig":{"EndpointsConfig":{"default":{}}}}`},
	{2, "POST", "/containers/{C}/start", ""},
	{1, "POST", "/containers/{C}/stop", ""},
	{1, "POST", "/containers/{C}/update", `{"CpuShares":512}`},
	{1, "POST", "/containers/{C}/exec", `{"Cmd":["true"]}`},
	{3, "POST", "/containers/{C}/rename?name={c}", ""},
	{2, "DELETE", "/containers/{C}?force=1&v=1", ""},
	{1, "DELETE", "/containers/{C}", ""},
	{6, "GET", "/containers/{C}/json", ""},
	{1, "GET", "/containers/json", ""},
	{2, "GET", "/containers/json?all=1", ""},
	{1, "GET", "/containers/json?limit=2", ""},
	{1, "GET", filtered("/containers/json?limit=1&", `{"name":["^/?{c}$","e"]}`), ""},
	{1, "GET", filtered("/containers/json?all=1&", `{"label":{"tier={v}":true}}`), ""},
	{1, "GET", filtered("/containers/json?all=1&", `{"id":["{C}"]}`), ""},
	{1, "GET", filtered("/containers/json?all=1&", `{"since":["{c}"]}`), ""},
	{1, "GET", filtered("/containers/json?all=1&", `{"volume":["{v}","/anonymous"]}`), ""},
	{1, "GET", filtered("/containers/json?all=1&", `{"network":["{n}"]}`), ""},
	{1, "POST", filtered("/containers/prune?", `{"label!":["tier"]}`), ""},

	{2, "POST", "/volumes/create", `{"Name":"{v}","Labels":{"tier":"{v}"}}`},
	{1, "POST", "/volumes/create", `{}`},
	{2, "GET", "/volumes/{v}", ""},
	{2, "DELETE", "/volumes/{v}", ""},
	{1, "GET", "/volumes", ""},
	{1, "GET", filtered("/volumes?", `{"name":["^{v}"],"dangling":["true"]}`), ""},
	{1, "POST", "/volumes/prune", ""},
	{1, "POST", filtered("/volumes/prune?", `{"all":["true"],"label":["tier"]}`), ""},

	{3, "POST", "/networks/create", `{"Name":"{n}","CheckDuplicate":true}`},
	{2, "GET", "/networks/{N}", ""},
	{1, "DELETE", "/networks/{N}", ""},
	{1, "GET", "/networks", ""},
	{1, "GET", filtered("/networks?", `{"type":["custom"],"name":["{n}"]}`), ""},
	{1, "GET", filtered("/networks?", `{"dangling":["true"]}`), ""},
	{3, "POST", "/networks/{N}/connect", `{"Container":"{C}","EndpointConfig":{"Aliases":["{v}"]}}`},
	{1, "POST", "/networks/{N}/disconnect", `{"Container":"{C}"}`},
	{1, "POST", "/networks/prune", ""},
}

// Some names could be IDs, and some look like stored names.
var namePools = map[string][]string{
	"c": {"web", "cafe12", "ns-other__web", "worker"},
	"v": {"data", "beef34", "cache"},
	"n": {"back", "face56", "front"},
}

// side is a Docker that the steps run against.
type side struct {
	*testbed.Client
	made map[string][]string // IDs by pool, in the order of their creation

	spent, slowest time.Duration
	slowestCall    string
}

var placeholder = regexp.MustCompile(`\{[a-zA-Z]\}`)

// run makes the call, and returns its result with all that differs between any two daemons taken out.
func (s *side) run(t *testing.T, next step, seed uint64) (call string, result any) {
	choice := rand.New(rand.NewPCG(seed, 0))
	fill := func(text string) string {
		return placeholder.ReplaceAllStringFunc(text, func(slot string) string {
			pool := strings.ToLower(slot[1:2])
			ids, pick, form := s.made[pool], choice.IntN(1000), choice.IntN(4)
			if slot[1:2] == pool || len(ids) == 0 || form > 1 {
				return namePools[pool][pick%len(namePools[pool])]
			}
			recent := ids[max(0, len(ids)-3):]
			return recent[pick%len(recent)][:[]int{64, 12}[form]]
		})
	}
	path, body := next.filled(fill)
	start := time.Now()
	reply := s.Do(t, next.method, path, body)
	took := time.Since(start)
	if s.spent += took; took > s.slowest {
		s.slowest, s.slowestCall = took, next.method+" "+next.path
	}
	var made struct{ ID string }
	if strings.Contains(path, "s/create") && json.Unmarshal([]byte(reply.Body), &made) == nil && made.ID != "" {
		s.made[path[1:2]] = append(s.made[path[1:2]], made.ID)
	}
	text := s.nameIDs(reply.Body)
	if json.Unmarshal([]byte(text), &result) != nil {
		result = text
	}
	return next.method + " " + s.nameIDs(path) + " " + s.nameIDs(body), []any{reply.Status, normalize("", result)}
}

var hexID = regexp.MustCompile(`\b[0-9a-f]{12}([0-9a-f]{52})?\b`)

func (s *side) nameIDs(text string) string {
	return hexID.ReplaceAllStringFunc(text, func(id string) string {
		for pool, ids := range s.made {
			if i := slices.IndexFunc(ids, func(made string) bool { return strings.HasPrefix(made, id) }); i >= 0 {
				return "ID-" + pool + strconv.Itoa(i)
			}
		}
		return "ID"
	})
}

var (
	// chance decides these, so only whether they are set is compared.
	byChance = strings.Fields(`Created CreatedAt StartedAt FinishedAt Pid ResolvConfPath HostnamePath HostsPath LogPath GraphDriver
		Mountpoint SandboxKey IPAddress IPPrefixLen Gateway MacAddress IPv4Address Subnet`)
	unordered = []string{"", "Volumes", "Mounts", "ContainersDeleted", "VolumesDeleted", "NetworksDeleted", "ExecIDs"}
)

func normalize(key string, value any) any {
	if slices.Contains(byChance, key) {
		return value != "" && value != 0.0
	}
	switch v := value.(type) {
	case map[string]any:
		if key == "Subnets" { // by their addresses
			return slices.Collect(maps.Values(v))
		}
		forgiveListedDifferences(key, v)
		for member := range v {
			v[member] = normalize(member, v[member])
		}
	case []any:
		for i := range v {
			v[i] = normalize(key+"[]", v[i])
		}
		// Containers come newest first; other lists have no order.
		if slices.Contains(unordered, key) && !strings.Contains(fmt.Sprint(v), "ImageID") {
			slices.SortFunc(v, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		}
		if len(v) == 0 {
			return nil
		}
	}
	return value
}

// forgiveListedDifferences takes out what docs/reference/namespaces.md lists under "Differences".
func forgiveListedDifferences(key string, object map[string]any) {
	if _, inList := object["ImageID"]; inList {
		delete(object, "Status") // "Up 2 seconds"
		mounts, _ := object["Mounts"].([]any)
		for _, point := range mounts { // a list shows anonymous volumes as they are stored
			if point := point.(map[string]any); point["Name"] == "ID" {
				delete(point, "Mode")
			}
		}
	}
	if _, isMountPoint := object["Destination"]; isMountPoint { // host paths hold stored names
		delete(object, "Source")
	}
	if labels, _ := object["Labels"].(map[string]any); labels != nil {
		if testbed.EngineVersion() == "20.10" { // which does not know this label
			delete(labels, "com.docker.volume.anonymous")
		}
		if len(labels) == 0 {
			object["Labels"] = nil
		}
	}
	if object["NetworkMode"] == "default" { // as Engines before 26 leave it
		object["NetworkMode"] = "bridge"
	}
	if object["Name"] == "bridge" { // it is a user-defined network, with DNS
		delete(object, "Options")
		delete(object, "IPAM") // and has no subnet until it is used
		delete(object, "Status")
	}
	if key == "bridge" {
		delete(object, "DNSNames")
		delete(object, "Aliases")
		delete(object, "NetworkID")
	}
	if annotations, _ := object["annotations"].(map[string]any); len(annotations) == 0 { // others' names for the image were taken out
		delete(object, "annotations")
	}
	if key == "NetworkSettings" {
		delete(object, "Bridge")
	}
	if message, failed := object["message"].(string); failed { // a container that was looked up is named by its ID
		object["message"] = containerInError.ReplaceAllString(message, "C")
	}
}

var missingReference = regexp.MustCompile(`^POST \S*(/connect|/create).*\[40[04] .*(network \S+ not found|No such container)`)

var containerInError = regexp.MustCompile(`ID-c\d+|ns-other__web|web|cafe12|worker`)

func TestCoreANamespaceBehavesLikeADaemonOfItsOwn(t *testing.T) {
	t.Parallel()
	bare := &side{Client: testbed.NewEngine(t, testbed.EngineOptions{}).Raw(t), made: map[string][]string{}}
	gate := testbed.SharedGateway(t)
	alice := &side{Client: newTenant(t, gate, "alice").Client, made: map[string][]string{}}
	t.Cleanup(func() { gate.Run(t, "namespace", "clean", alice.Name, "--yes") })

	differences := 0
	for seed := range uint64(3) {
		for next, choices := range walk(everydaySteps, seed, 120) {
			call, got := alice.run(t, next, choices)
			// A listed difference: the gateway reports a missing reference at once, and before anything else.
			if missingReference.MatchString(call + fmt.Sprint(got)) {
				continue
			}
			_, want := bare.run(t, next, choices)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("seed %d, choices %d: %s (-daemon +namespace):\n%s", seed, choices, call, diff)
				if differences++; differences == 5 {
					t.FailNow()
				}
			}
		}
	}
	for name, s := range map[string]*side{"daemon": bare, "namespace": alice} {
		t.Logf("the %s took %v, and at most %v, for %s", name, s.spent, s.slowest, s.slowestCall)
	}
}
