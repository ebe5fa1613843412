package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// In these, {t} becomes a tag, {r} a name without one, {I} either or an ID or a prefix, and {m} an image's mark.
var imageSteps = []step{
	{4, "POST", "/images/load", "{m} {t}"},
	{1, "POST", "/images/load", "{m}"},
	{5, "POST", "/images/{I}/tag?repo={t}", ""},
	{5, "DELETE", "/images/{I}", ""},
	{2, "DELETE", "/images/{t}?force=1", ""},
	{3, "GET", "/images/{I}/json", ""},
	{1, "GET", "/images/{I}/history", ""},
	{3, "GET", "/images/json", ""},
	{1, "GET", "/v1.41/images/json", ""},
	{1, "GET", filtered("/images/json?", `{"dangling":["true"]}`), ""},
	{1, "GET", filtered("/images/json?", `{"dangling":["false"]}`), ""},
	{2, "GET", filtered("/images/json?", `{"reference":["{r}","*:2"]}`), ""},
	{1, "GET", filtered("/images/json?", `{"label":["mark={m}"]}`), ""},
	{1, "GET", filtered("/images/json?", `{"before":["{I}"]}`), ""},
	{1, "GET", filtered("/images/json?", `{"since":["{I}"]}`), ""},
	{1, "POST", "/images/prune", ""},
	{1, "POST", filtered("/images/prune?", `{"dangling":["false"],"label":["mark={m}"]}`), ""},
	{2, "POST", "/containers/create?name=user", `{"Image":"{I}","Cmd":["/busybox","sleep","600"],"HostConfig":{"NetworkMode":"none"}}`},
	{1, "POST", "/containers/user/start", ""},
	{2, "DELETE", "/containers/user?force=1", ""},
	{1, "GET", filtered("/containers/json?all=1&", `{"ancestor":["{I}"]}`), ""},
}

// imageSide is a Docker that the image steps run against.
type imageSide struct {
	*testbed.Client
	marks, ids []string
}

func newImageSide(t *testing.T, c *testbed.Client, marks []string) *imageSide {
	s := &imageSide{Client: c, marks: marks}
	for _, mark := range marks {
		s.ids = append(s.ids, loadImage(t, c, mark))
	}
	return s
}

var otherID = regexp.MustCompile(`(sha256:)?\b[0-9a-f]{12}([0-9a-f]{52})?\b`)

// run returns the call and the parts of its result that concern names.
func (s *imageSide) run(t *testing.T, next step, seed uint64) string {
	choice := rand.New(rand.NewPCG(seed, 0))
	pick := func(pool ...string) string { return pool[choice.IntN(len(pool))] }
	tag, id := pick("app:1", "app:2", "cafe:latest", "reg.test:5000/team/app:1"), pick(s.ids...)
	fill := strings.NewReplacer("{t}", tag, "{m}", pick(s.marks...), "{r}", pick("app", "*/*/app"), "{I}", pick("app:1", "docker.io/library/app:2", "cafe", id, id[7:19])).Replace
	path, body := next.filled(fill)
	var reply testbed.Reply
	if words := strings.Fields(body); path == "/images/load" {
		reply = s.Do(t, next.method, path, imageArchive(t, words[0], words[1:]...), "Content-Type: application/x-tar")
		reply.Body = reply.Body[max(strings.Index(reply.Body, `{"stream":"Loaded`), 0):]
	} else {
		reply = s.Do(t, next.method, path, body)
	}
	type row struct {
		Message, Stream, ID, Untagged, Deleted, Image string   `json:",omitempty"`
		RepoTags, Tags                                []string `json:",omitempty"`
		Containers                                    int
	}
	var one struct {
		row
		ImagesDeleted []row
	}
	var rows []row
	if json.Unmarshal([]byte(reply.Body), &rows) != nil && json.Unmarshal([]byte(reply.Body), &one) == nil {
		rows = append(one.ImagesDeleted, one.row)
	}
	name := func(text string) string {
		return otherID.ReplaceAllStringFunc(text, func(id string) string {
			return fmt.Sprint("ID", slices.IndexFunc(s.ids, func(known string) bool { return strings.Contains(known, id) }))
		})
	}
	var lines []string
	for _, r := range rows {
		slices.Sort(r.RepoTags)
		slices.Sort(r.Tags)
		if line, _ := json.Marshal(r); r.Deleted == "" || slices.Contains(s.ids, r.Deleted) { // layers are not listed
			lines = append(lines, name(string(line)))
		}
	}
	if next.method != "GET" {
		slices.Sort(lines)
	}
	return name(fmt.Sprintln(next.method, fill(next.path), body, "->", reply.Status)) + strings.Join(lines, "\n")
}

func TestANamespacesImagesBehaveLikeADaemonsOwn(t *testing.T) {
	onBothStores(t, func(t *testing.T, gate *testbed.Gateway, _ bool) {
		user := gate.AddUser(t, testbed.Name("alice"))
		t.Cleanup(func() { gate.Run(t, "namespace", "clean", user.Name, "--yes") })
		// A namespace has the classic store's wording and rules on either store.
		raw := testbed.NewEngine(t, testbed.EngineOptions{ClassicStore: true}).Raw(t)
		marks := []string{user.Name + "a", user.Name + "b", user.Name + "c"}
		raw.Docker(t, "rmi", testbed.Image)
		bare, alice := newImageSide(t, raw, marks), newImageSide(t, user, marks)
		for next, choices := range walk(imageSteps, 1, 160) {
			if got, want := alice.run(t, next, choices), bare.run(t, next, choices); got != want {
				t.Fatalf("choices %d: the namespace gave\n%s\nand a daemon gives\n%s", choices, got, want)
			}
		}
	})
}
