package integration

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// Engine 29's replies about an image that alice shares, as its source makes them. Whatever is not
// hers holds the word "other".
const (
	aliceApp29   = "dockgate.invalid/alice/docker.io/library/app"
	imageID29    = "sha256:1111111111111111111111111111111111111111111111111111111111111111"
	identity29   = `"Identity":{"Build":[{"Ref":"other"}],"Pull":[{"Repository":"other.example/app"}]}`
	descriptor29 = `"Descriptor":{"digest":"` + imageID29 + `","annotations":{"io.containerd.image.name":"other:1","containerd.io/distribution.source.other":"app","kept":"yes"}}`
	image29      = `"Id":"` + imageID29 + `","RepoTags":["other:1","` + aliceApp29 + `:1"],"RepoDigests":["other@` + imageID29 + `","` + aliceApp29 + `@` + imageID29 + `"],` + descriptor29 +
		`,"Manifests":[{"ID":"` + imageID29 + `",` + descriptor29 + `,"Available":true,"Kind":"image","ImageData":{"Containers":["a1","other"],` + identity29 + `}}]`
	imageRows29 = `[{` + image29 + `,"Containers":2,"SharedSize":9000,"Size":1000},{"Id":"sha256:0f","RepoTags":["other:2"],"Size":9000}]`
)

var imageReplies29 = map[string]string{
	"/containers/json":                     `[{"Id":"a1","Names":["/ns-alice__web"],"ImageID":"` + imageID29 + `"}]`,
	"/images/json":                         imageRows29,
	"/images/" + aliceApp29 + ":1/json":    `{` + image29 + `,` + identity29 + `,"Config":{}}`,
	"/images/" + aliceApp29 + ":1/history": `[{"Id":"` + imageID29 + `","Tags":["other:1","` + aliceApp29 + `:1"]},{"Id":"sha256:0f","Tags":["other:2"]}]`,
}

func TestImagesOnEngine29(t *testing.T) {
	t.Parallel()
	upstream := testbed.ServeUnix(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, found := imageReplies29[versionPrefix.ReplaceAllString(r.URL.Path, "")]
		if !found {
			engine29(w, r)
			return
		}
		w.Header().Set("Api-Version", "1.55")
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, body)
	}))
	alice := testbed.NewGateway(t, testbed.GatewayOptions{Upstream: "unix://" + upstream}).AddUser(t, "alice").WithCLI(t, "29")

	for path, has := range map[string]string{
		"/images/json?manifests=1&identity=1&shared-size=1": `"Containers":["a1"]`,
		"/images/app:1/json?manifests=1":                    `"RepoDigests":["app@` + imageID29 + `"]`,
		"/images/app:1/json":                                `"annotations":{"kept":"yes"}`,
		"/images/app:1/history":                             `"Tags":["app:1"]`,
		"/system/df?type=image&verbose=1":                   `"RepoTags":["app:1"]`,
	} {
		got := alice.Do(t, "GET", "/v1.55"+path, "").Body
		if !strings.Contains(got, has) {
			t.Errorf("%s should have %s:\n%s", path, has, got)
		}
		wantAbsent(t, path, got, "other", "dockgate.invalid", "sha256:0f", "9000")
	}
	wantLines(t, "the CLI's list", tagsOf(t, alice), "app:1")
}
