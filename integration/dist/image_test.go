//go:build dist

package dist

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestImageUnderCompose(t *testing.T) {
	for _, remap := range []bool{false, true} {
		t.Run(fmt.Sprint("remap=", remap), func(t *testing.T) { useImage(t, remap) })
	}
}

func useImage(t *testing.T, remap bool) {
	engine := testbed.NewEngine(t, testbed.EngineOptions{Remap: remap})
	raw, dir := engine.Raw(t), unpackArchive(t)
	testbed.Command("cp", testbed.RepoFile("Dockerfile"), dir).OK(t)
	raw.Command("build", "--build-context", "binary=.", "--tag", "dockgate", ".").In(dir).OK(t)

	compose, err := os.ReadFile(testbed.RepoFile("configs/compose.yaml"))
	testbed.Check(t, err)
	checkout := testbed.Files(t, map[string]string{"configs/compose.yaml": strings.Replace(string(compose), "127.0.0.1:", "", 1)})
	shell := func(script string) *testbed.Cmd {
		return testbed.Command("sh", "-ec", `dockgate() { docker exec -i dockgate dockgate "$@"; }`+"\n"+script).
			WithEnv(raw.Env()...).WithEnv("DOCKER_SOCKET=" + engine.Socket).In(checkout)
	}
	examples := testbed.Examples(t, "docs/reference/install.md", "Container", "/var/run/docker.sock", engine.Socket, "alice", "dave",
		"dockremap", "dockgate-remap")
	log := func() string { return raw.Try(t, "logs", "dockgate").Stderr }
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(log())
		}
	})
	if remap {
		shell("DOCKER_GID=0 docker compose -f configs/compose.yaml run --rm dockgate").Fails(t, fmt.Sprint("belongs to user ", engine.RootID+65532))
		shell(examples[1]).OK(t)
	}
	shell(examples[0]).OK(t)
	if got := raw.Docker(t, "top", "dockgate", "-o", "pid,uid"); !strings.HasSuffix(got, fmt.Sprint(" ", engine.RootID+65532)) {
		t.Errorf("the gateway runs as:\n%s", got)
	}

	s := &server{engine: engine, shell: shell, savePolicy: func(t *testing.T, name, text string) {
		raw.Docker(t, "cp", filepath.Join(testbed.Files(t, map[string]string{name: text}), name), "dockgate:/var/lib/dockgate/policy/")
	}}
	alice := s.setUpTeam(t)
	shell("dockgate grant dave use hostimages " + testbed.Image).OK(t)
	useBundle(t, engine.IP+":2376", checkout+"/dave")

	shell("DOCKER_GID=0 docker compose -f configs/compose.yaml up --detach --force-recreate").OK(t)
	alice.AwaitPage(t, "8080", "changed")
	wantQuietLog(t, log())
}
