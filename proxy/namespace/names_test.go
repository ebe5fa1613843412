package namespace

import (
	"context"
	"encoding/json"
	"flag"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"dockgate/authz"
	"dockgate/authz/policy"
	"dockgate/engine"
	"dockgate/proxy/api"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the flag exists, and the command line can still change it
	os.Exit(m.Run())
}

// Small alphabets, so that names often look like each other's prefixes.
var (
	namespaces = rapid.StringMatching(`(a|b|ns)(-?(a|b|ns)){0,2}`)
	plainNames = rapid.StringMatching(`(a|b|ns-a__|ns-b__)(a|b|_|__|\.|-|ns-a__|ns-a-b__){1,4}`)
)

func space(name string) Space { return (&Manager{}).Space(name) }

// checkName holds for any text that a user may send as a name.
func checkName(t rapid.TB, owner, stranger, name string) {
	stored := space(owner).prefix + name
	for _, spelling := range []string{stored, "/" + stored} {
		if plain, own := space(owner).plain(spelling); !own || plain != name || ownerOf(spelling) != owner {
			t.Fatalf("%q of %s came back as %q of %q", name, owner, plain, ownerOf(spelling))
		}
		if _, own := space(stranger).plain(spelling); own && stranger != owner {
			t.Fatalf("%s takes %q for its own", stranger, spelling)
		}
	}
	if got := (stub{Name: stored, Labels: map[string]string{ownerLabel: stranger}}).owner(engine.Volume); got != owner {
		t.Fatalf("a label gave the volume %q to %q", stored, got)
	}
	if got, want := (&mapper{Scope: &Scope{Space: space(owner)}}).mention(encode(stored)), encode(name); string(got) != string(want) {
		t.Fatalf("%q is mentioned as %s", name, got)
	}
	const message = `The name "/NAME" is in use: remove NAME`
	if got := space(owner).Text(strings.ReplaceAll(message, "NAME", stored)); validName(name) && got != strings.ReplaceAll(message, "NAME", name) {
		t.Fatalf("a message about %q became %q", name, got)
	}
}

func TestAStoredNameHasOneOwnerAndMapsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		checkName(t, namespaces.Draw(t, "owner"), namespaces.Draw(t, "stranger"), plainNames.Draw(t, "name"))
	})
}

func FuzzNames(f *testing.F) {
	f.Add("a", "a-b", "web")
	f.Add("a", "b", "ns-b__ns-a__web")
	f.Add("ns-a", "a", "_x/../\"y")
	f.Fuzz(func(t *testing.T, owner, stranger, name string) {
		if authz.CheckNamespaceName(owner) == nil && authz.CheckNamespaceName(stranger) == nil {
			checkName(t, owner, stranger, name)
		}
	})
}

// mapReply maps a document as the reply to a GET of path.
func mapReply(namespace, path string, document []byte) ([]byte, error) {
	route, _ := engine.Match(http.MethodGet, path, nil)
	call := &api.Call{Call: authz.Call{Request: &engine.Request{Route: route, Version: "1.44"}, Checker: &authz.Checker{Authorizer: authz.Chain{}}}}
	m := &mapper{Scope: (&Manager{}).Enter(&policy.Namespace{Name: namespace}, call), ctx: context.Background()}
	return route.Reply.Edit(nil, document, m.visit)
}

func TestAListKeepsJustTheNamespacesRowsAndTheirData(t *testing.T) {
	type row struct {
		Names  []string
		Labels map[string]string
	}
	rapid.Check(t, func(t *rapid.T) {
		reader := namespaces.Draw(t, "reader")
		var all, want, got []row
		for range rapid.IntRange(0, 8).Draw(t, "rows") {
			owner, name := rapid.OneOf(rapid.Just(reader), namespaces).Draw(t, "owner"), plainNames.Draw(t, "name")
			labels := map[string]string{"Names": "/" + space(reader).prefix + name}
			// A link from one of the reader's containers does not make the row the reader's.
			names := []string{"/" + space(owner).prefix + name, "/" + space(reader).prefix + "parent/link"}
			all = append(all, row{rapid.Permutation(names[:rapid.IntRange(1, 2).Draw(t, "names")]).Draw(t, "order"), labels})
			if owner == reader {
				want = append(want, row{[]string{"/" + name}, labels})
			}
		}
		mapped, err := mapReply(reader, "/containers/json", encode(all))
		if err != nil || json.Unmarshal(mapped, &got) != nil {
			t.Fatalf("%s: %v", mapped, err)
		}
		if !slices.EqualFunc(got, want, func(a, b row) bool { return string(encode(a)) == string(encode(b)) }) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestAHostPathIsNotAName(t *testing.T) {
	got, err := mapReply("a", "/containers/web/json", []byte(`{"Name":"/ns-a__web","HostConfig":{"Binds":["/ns-a__dir:/x","ns-a__data:/y"]}}`))
	if want := `{"Name":"/web","HostConfig":{"Binds":["/ns-a__dir:/x","data:/y"]}}`; err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
}

// Whatever the daemon sends, what is passed on is JSON.
func FuzzReplies(f *testing.F) {
	f.Add([]byte(`{"Name":"/ns-a__web","State":{"Error":"ns-a__web"},"NetworkSettings":{"Networks":{"ns-a__bridge":{"Aliases":["web"],"DNSNames":["ns-a__web"],"IPAddress":"10.0.0.2"},"edge":{"Aliases":["ns-a__x"]}}}}`))
	f.Add([]byte(`[{"Id":"1","Name":"ns-a__back","Names":["/ns-a__web"],"Mounts":[{"Name":"ns-a__v"}],"Containers":{"1":{"Name":"ns-b__web"}}}]`))
	f.Add([]byte(`{"Volumes":[{"Name":"ns-a__data"},{"Name":"hosts"},null]}`))
	f.Add([]byte(`[{"Names":[ "/ns-a__\"" ]}]`))
	f.Fuzz(func(t *testing.T, document []byte) {
		for _, path := range []string{"/containers/json", "/containers/web/json", "/networks", "/volumes"} {
			if got, err := mapReply("a", path, document); err == nil && json.Valid(document) && !json.Valid(got) {
				t.Errorf("%s gave %s", path, got)
			}
		}
	})
}

func TestEveryKindThatAServedRouteNamesHasARow(t *testing.T) {
	for route := range handlers {
		for _, field := range route.Fields {
			if kind := kindOf(field.Kind); kind.resolve == nil || kind.inspect == nil || kind.notFound == "" {
				t.Errorf("%s names %s, whose row is incomplete", route.Endpoint, field.Kind)
			}
		}
	}
}
