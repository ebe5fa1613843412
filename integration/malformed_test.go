package integration

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestCoreUnreadableRequestsNeverReachTheDaemon(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	admin := gate.Admin(t)
	for _, c := range []struct {
		name, method, path, body, header string // @ stands for a name that the daemon must not see
		status                           int
	}{
		{"old API", "GET", "/v1.23/volumes/@", "", "", 400},
		{"dots in the path", "GET", "/_ping/../volumes/@", "", "", 400},
		{"escaped dots", "GET", "/images/%2e%2e/volumes/@", "", "", 400},
		{"two slashes", "GET", "//volumes/@", "", "", 400},
		{"form body", "POST", "/containers/@/kill", "signal=9", "Content-Type: application/x-www-form-urlencoded", 400},
		{"JSON called text", "POST", "/containers/create?name=@", `{"Image":"busybox"}`, "Content-Type: text/plain", 400},
		{"broken JSON", "POST", "/containers/create?name=@", `{"Image":`, "", 400},
		{"a key in two cases", "POST", "/containers/create?name=@", `{"Image":"busybox","HostConfig":{},"hostconfig":{"Privileged":true}}`, "", 400},
	} {
		name := testbed.Name("unread")
		var headers []string
		if c.header != "" {
			headers = []string{c.header}
		}
		reply := admin.Do(t, c.method, strings.ReplaceAll(c.path, "@", name), c.body, headers...)
		var body struct{ Message string }
		reply.Decode(t, &body)
		if reply.Status != c.status || body.Message == "" || reply.Header.Get("Content-Type") != "application/json" {
			t.Errorf("%s: got %v, want %d with a message", c.name, reply, c.status)
		}
		gate.Engine.NeverSaw(t, name)
	}
}

func TestCoreBodyLimitIsTheSameChunkedOrNot(t *testing.T) {
	t.Parallel()
	const limit = 4 << 20
	gate := testbed.SharedGateway(t)
	admin := gate.Admin(t)
	for _, chunked := range []bool{false, true} {
		for size, status := range map[int]int{limit: http.StatusCreated, limit + 1: http.StatusRequestEntityTooLarge} {
			name := testbed.Name("padded")
			var body io.Reader = strings.NewReader(`{"Image":"busybox"` + strings.Repeat(" ", size-len(`{"Image":"busybox"}`)) + "}")
			if chunked {
				body = io.MultiReader(body) // hides the length
			}
			response, err := admin.HTTP.Post(admin.URL("/containers/create?name="+name), "application/json", body)
			testbed.Check(t, err)
			testbed.Check(t, response.Body.Close())
			if response.StatusCode != status {
				t.Errorf("%d bytes, chunked %v: got %s, want %d", size, chunked, response.Status, status)
			}
			if size > limit {
				gate.Engine.NeverSaw(t, name)
			} else {
				admin.Docker(t, "rm", name)
			}
		}
	}
}
