package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// The tests' machine has no Docker socket, as a fresh one has none.
func TestMakeRunPrintsCommandsThatLeadToAPage(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	account := []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}
	server := testbed.Command(testbed.RepoFile("integration/run.sh"), testbed.Binary(t)).WithEnv(account...).WithEnv(
		"DOCKGATE_TEST_CACHE="+filepath.Dir(testbed.CachePath(t, "engine-28")),
		"DOCKGATE_DIR="+filepath.Join(home, "state"),
		"DOCKGATE_LISTEN=127.0.0.1:"+testbed.Port()).Start(t)
	t.Cleanup(func() { server.Stop(t) })
	server.WaitFor(t, "serving")

	printed := regexp.MustCompile(`(?m)^  .*$`).FindAllString(server.Stderr(), -1)
	script := "trap 'dockgate disconnect' EXIT\n" + strings.ReplaceAll(strings.Join(printed, "\n"), "8080", testbed.Port())
	if output := testbed.Command("bash", "-ec", script).WithEnv(account...).OK(t); !strings.Contains(output, "Hello from a container") {
		t.Errorf("the commands printed:\n%s", output)
	}
}
