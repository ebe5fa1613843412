package integration

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestEachNamespaceHasHostNamesOfItsOwnBehindOneTraefik(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	proxy := gate.AddUser(t, testbed.Name("traefik"), "--role", "traefik", "--host-wide")
	shipped, err := os.ReadFile("../configs/traefik.yaml")
	testbed.Check(t, err)
	address := "127.0.0.1:" + testbed.Port()
	here := strings.NewReplacer(`":80"`, address, "localhost:2376", strings.TrimPrefix(proxy.Host, "tcp://"))
	file := filepath.Join(testbed.Files(t, map[string]string{"traefik.yaml": here.Replace(string(shipped))}), "traefik.yaml")
	traefik := testbed.Command(testbed.Tool(t, "traefik"), "--configfile", file).In(proxy.CertDir).Start(t)
	page := func(host string) string {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address, nil)
		testbed.Check(t, err)
		request.Host = host + ".apps.example.com"
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			return err.Error()
		}
		defer reply.Body.Close()
		text, _ := io.ReadAll(reply.Body)
		return strings.TrimSpace(string(text))
	}

	alice, bob := newTenant(t, gate, "alice"), newTenant(t, gate, "bob")
	serveText(t, bob.Client, "thief", "thief", "-l", "dockgate.site=shop."+alice.Name,
		"-l", "traefik.enable=true", "-l", "traefik.http.routers.shop.rule=HostRegexp(`.*`)")
	serveText(t, bob.Client, "quoter", "thief", "-l", "dockgate.site=x`) || HostRegexp(`.*")
	for _, user := range []tenant{alice, bob} {
		serveText(t, user.Client, "web", user.Name, "-l", "dockgate.site=shop:80")
		traefik.Until(t, "the site of "+user.Name, func() bool { return page("shop."+user.Name) == user.Name })
	}
	bob.Docker(t, "commit", "web", "labelled")
	bob.Docker(t, "create", "--name", "copy", "labelled")
	wantLines(t, "an image's label", bob.Docker(t, "inspect", "-f", `{{index .Config.Labels "dockgate.site"}}`, "copy"))
	for range 4 {
		wantLines(t, "alice's site", page("shop."+alice.Name), alice.Name)
	}
	for _, user := range []tenant{alice, bob} {
		user.Docker(t, "stop", "web")
		traefik.Until(t, "the end of the site", func() bool { return page("shop."+user.Name) == "404 page not found" })
	}
	if reply := bob.Do(t, "GET", "/sites?domain=example.com", ""); reply.Status != http.StatusForbidden {
		t.Errorf("a namespace's user got %v", reply)
	}
	if reply := proxy.Do(t, "GET", "/sites?domain=a`b", ""); reply.Status != http.StatusBadRequest {
		t.Errorf("a domain with a quote gave %v", reply)
	}
}
