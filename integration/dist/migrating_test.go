//go:build dist

package dist

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

var codeBlock = regexp.MustCompile("(?s)```(?:yaml|sh)\n(.*?)```")

// The examples of docs/reference/migrating.md run as they are written, but for the path of the engine's socket.
func TestMigratingExamples(t *testing.T) {
	engine := testbed.NewEngine(t, testbed.EngineOptions{})
	raw, images := engine.Raw(t), unpackArchive(t)
	page, err := os.ReadFile(testbed.RepoFile("docs/reference/migrating.md"))
	testbed.Check(t, err)
	here := strings.NewReplacer(`"/var/run/docker.sock:`, `"`+engine.Socket+":", " /var/run/docker.sock", " "+engine.Socket)
	blocks := codeBlock.FindAllStringSubmatch(here.Replace(string(page)), -1)
	if len(blocks) != 6 {
		t.Fatalf("the page has %d examples", len(blocks))
	}
	follow := func(compose, commands string) (dir string) {
		dir = testbed.Files(t, map[string]string{"compose.yaml": compose})
		testbed.Command("sh", "-ec", commands).WithEnv(raw.Env()...).WithEnv("DOCKER_GID=0").In(dir).OK(t)
		return dir
	}
	testbed.Command("cp", testbed.RepoFile("Dockerfile"), images).OK(t)
	raw.Command("build", "--build-context", "binary=.", "--tag", "dockgate", ".").In(images).OK(t)
	testbed.Command("sh", "-c", `tar -ch traefik /lib*/ld-linux* | docker import --change 'ENTRYPOINT ["/traefik"]' - traefik:v3`).
		In(filepath.Dir(testbed.Tool(t, "traefik"))).WithEnv(raw.Env()...).OK(t)
	raw.Command("build", "--tag", "example/tool", "-").WithStdin("FROM busybox\nCMD sleep 1d").OK(t)

	project := filepath.Base(follow(blocks[1][1], blocks[2][1]))
	site := raw.Sleeper(t, "--network", project+"_default", "--expose", "80", "--label", "traefik.http.routers.site.rule=Path(`/passwd`)")
	raw.Docker(t, "exec", site, "httpd", "-h", "/etc")
	testbed.Eventually(t, "Traefik to route to the container", func() bool {
		return strings.HasPrefix(testbed.Command("busybox", "wget", "-qO-", "http://"+engine.IP+"/passwd").Run(t).Stdout, "root:")
	})

	for _, commands := range []string{blocks[4][1], "docker compose run --rm dockgate init\n" + blocks[5][1]} { // a ready role, then imported switches
		tool := filepath.Base(follow(blocks[3][1], commands+"docker compose up --detach")) + "-tool-1"
		get := func(path string) string {
			return raw.Try(t, "exec", tool, "wget", "-qO-", "http://for-tool:2375"+path).Output()
		}
		testbed.Eventually(t, "the tool to list containers", func() bool { return strings.Contains(get("/containers/json"), site) })
		if got := get("/containers/" + site + "/archive?path=/etc"); !strings.Contains(got, "403") {
			t.Errorf("the tool read files: %.200q", got)
		}
	}
	engine.NeverSaw(t, "GET /", "/archive")
}
