package integration

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// The pages whose examples these tests run.
const (
	ciPage      = "docs/ci.md"
	ciToolsPage = "docs/reference/ci-tools.md"
)

// examples returns the code blocks under a heading of a page of the docs. They run as they are written,
// but with the test's own user and registry, and with the other pairs of old and new text replaced.
func (u toolUser) examples(t *testing.T, page, heading string, replacements ...string) []string {
	t.Helper()
	return testbed.Examples(t, page, heading, append(replacements,
		"registry.example.com/shop", u.registry.Host+"/"+u.Name, "registry.example.com", u.registry.Host, "shop-ci", u.Name)...)
}

// shell prepares a script of the user's.
func (u toolUser) shell(t *testing.T, script string) *testbed.Cmd {
	t.Helper()
	return u.command(t, "sh", "-ec", script)
}

// administer runs a script of dockgate commands on the gateway's host.
func (u toolUser) administer(t *testing.T, script string) string {
	t.Helper()
	return testbed.Command("sh", "-ec", "PATH=$0:$PATH\n"+script, filepath.Dir(testbed.Binary(t))).WithEnv(u.gate.Env...).OK(t)
}

const webImageSteps = `
COPY srv /srv
STOPSIGNAL KILL
CMD ["httpd", "-f", "-p", "8080", "-h", "/srv"]`

// pushWebImage builds and pushes a web server whose page is the user's name, and which holds a made-up secret.
func (u toolUser) pushWebImage(t *testing.T) string {
	t.Helper()
	context := testbed.Files(t, map[string]string{
		"Dockerfile":     "FROM " + u.registry.busybox + webImageSteps,
		"srv/index.html": "page of " + u.Name + "\n",
		"srv/deploy.env": "GITHUB_TOKEN=ghp_" + strings.Repeat("a1B2", 9) + "\n",
	})
	u.shell(t, u.examples(t, ciPage, "Build and push")[0]).In(context).OK(t)
	return u.registry.Host + "/" + u.Name + "/web:1"
}

func TestACIUserRunsDockerInAJobAndIsCleanedUp(t *testing.T) {
	t.Parallel()
	gate := socketGateway(t)
	user := toolUser{&testbed.Client{Name: testbed.Name("ci")}, gate, toolImages(t, gate.Engine)}
	user.administer(t, user.examples(t, ciPage, "CI and agents")[0])
	user.Client = gate.User(t, user.Name)
	user.pushWebImage(t)

	marker := testbed.Name("dind")
	user.Refused(t, `needs privileges "privileged"`, "run", "--privileged", "--name", marker, user.registry.busybox)
	gate.Engine.NeverSaw(t, marker)
	wantLines(t, "the job's output", user.shell(t, user.examples(t, ciPage, "Run Docker in a job")[0]).OK(t), "hello")

	inSandbox := user.examples(t, ciPage, "Run each job in a sandbox")[0]
	wantLines(t, "the sandbox's output", user.shell(t, "PATH="+filepath.Dir(gate.Binary)+":$PATH\n"+inSandbox).OK(t), "hello")
	withRole := user.examples(t, "docs/tools.md", "In a namespace")[0]
	user.shell(t, withRole).OK(t)
	user.shell(t, strings.Replace(withRole, "docker ps", "docker volume create "+marker, 1)).Fails(t, "traefik")
	gate.Engine.NeverSaw(t, "/volumes/create", marker)

	user.Docker(t, "volume", "create", "left")
	user.administer(t, user.examples(t, ciPage, "Clean up")[0])
	wantLines(t, "volumes after a clean-up of old ones", user.Docker(t, "volume", "ls", "-q"), "left")
	testbed.Eventually(t, "the volume grows old and is removed", func() bool {
		user.administer(t, user.examples(t, ciPage, "Clean up", "24h", "1s")[0])
		return user.Docker(t, "volume", "ls", "-q") == ""
	})
}

func TestTrivyScansWhatAJobBuilt(t *testing.T) {
	inBothScopes(t, "ci-runner", func(t *testing.T, user toolUser) {
		image := user.pushWebImage(t)
		// The scanner for secrets is the one that needs no database.
		output := user.shell(t, user.examples(t, ciToolsPage, "Scan an image with trivy")[0]).WithEnv(
			"TRIVY_SCANNERS=secret", "TRIVY_FORMAT=json", "TRIVY_OFFLINE_SCAN=true", "TRIVY_SKIP_DB_UPDATE=true",
			"TRIVY_SKIP_JAVA_DB_UPDATE=true", "TRIVY_SKIP_VERSION_CHECK=true", "TRIVY_DISABLE_TELEMETRY=true").OK(t)
		var report struct {
			Metadata struct{ RepoTags []string }
			Results  []struct {
				Target  string
				Secrets []struct{ RuleID string }
			}
		}
		testbed.Check(t, json.Unmarshal([]byte(output), &report))
		var found []string
		for _, result := range report.Results {
			for _, secret := range result.Secrets {
				found = append(found, result.Target+":"+secret.RuleID)
			}
		}
		wantLines(t, "the secrets", strings.Join(found, " "), "/srv/deploy.env:github-pat")
		wantLines(t, "the image's names", strings.Join(report.Metadata.RepoTags, " "), image)
	})
}

// moreSteps continue the workflow in the docs. They use the checkout, an output, a container action and the socket.
const moreSteps = `
      - id: read
        run: echo "word=$(cat word)" >>"$GITHUB_OUTPUT"
      - uses: ./action
        with: {word: "${{ steps.read.outputs.word }}"}
      - run: echo "the action wrote $(cat result)"
  socket:
    needs: test
    runs-on: ubuntu-latest
    steps:
      - run: echo "the job is on $(docker inspect -f '{{.HostConfig.NetworkMode}}' "$(hostname)")"
        shell: sh
`

func TestActRunsAWorkflow(t *testing.T) {
	inBothScopes(t, "ci-runner", func(t *testing.T, user toolUser) {
		user.pushWebImage(t)
		examples := user.examples(t, ciToolsPage, "Run GitHub workflows with act")
		action := "action-of-" + user.Name // act names an action's image after its folder
		project := testbed.Files(t, map[string]string{
			".actrc":                   "--no-cache-server\n",
			".github/workflows/ci.yml": "name: " + user.Name + "\n" + examples[1] + strings.ReplaceAll(moreSteps, "./action", "./"+action),
			"word":                     "quiet",
			action + "/action.yml":     "name: shout\ninputs: {word: {}}\nruns: {using: docker, image: Dockerfile}",
			action + "/Dockerfile":     "FROM " + user.registry.busybox + "\nENTRYPOINT echo $INPUT_WORD | tr a-z A-Z >result",
		})
		output := user.shell(t, examples[0]).WithEnv("ACT_DISABLE_VERSION_CHECK=1").In(project).OK(t)
		for _, want := range []string{"| page of " + user.Name, "| the action wrote QUIET", "| the job is on bridge"} {
			if !strings.Contains(output, want) {
				t.Errorf("act did not print %q:\n%s", want, output)
			}
		}
		for _, list := range []string{"ps -a", "volume ls", "network ls"} {
			wantLines(t, "what act left in "+list, user.Docker(t, append(strings.Fields(list), "-q", "--filter", "name=act-"+user.Name)...))
		}
	})
}

const devContainer = `{
	"build": {"dockerfile": "Dockerfile"},
	"features": {"./greet": {"word": "hello"}},
	"remoteUser": "dev",
	"userEnvProbe": "none",
	"mounts": ["source=history-${devcontainerId},target=/history,type=volume"],
	"postCreateCommand": "cat /greeting >created"
}`

const devContainerFeature = `{"id": "greet", "version": "1.0.0", "options": {"word": {"type": "string"}}}`

const devContainerSteps = "RUN echo dev:x:1000:1000::/tmp:/bin/sh >>/etc/passwd && echo built >/greeting"

func TestTheDevContainerCLIBuildsStartsAndEnters(t *testing.T) {
	inBothScopes(t, "edit", func(t *testing.T, user toolUser) {
		source := testbed.Files(t, map[string]string{
			"shop/README.md":                                     "readme of " + user.Name,
			"shop/.devcontainer/devcontainer.json":               devContainer,
			"shop/.devcontainer/Dockerfile":                      "FROM " + user.registry.job + "\n" + devContainerSteps,
			"shop/.devcontainer/greet/devcontainer-feature.json": devContainerFeature,
			"shop/.devcontainer/greet/install.sh":                "#!/bin/sh\necho $WORD >>/greeting",
		})
		testbed.Check(t, os.Chmod(source+"/shop", 0o777))
		// With a fresh copy of its list of advisories, the CLI does not download one.
		cache := testbed.Files(t, map[string]string{"devcontainercli-root/control-manifest.json": "{}"})
		t.Cleanup(func() {
			user.shell(t, "docker ps -aq --filter label=devcontainer.local_folder="+source+"/shop | xargs -r docker rm -f").OK(t)
		})

		examples := user.examples(t, ciToolsPage, "Work in a dev container", "/home/alice/src", source, "alice", user.Name)
		user.administer(t, examples[0])
		output := user.shell(t, examples[1]).WithEnv("TMPDIR=" + cache).OK(t)
		if !strings.Contains(output, `"outcome":"success"`) || !strings.HasSuffix(output, "readme of "+user.Name) {
			t.Errorf("up and exec printed:\n%s", output)
		}
		created, err := os.ReadFile(source + "/shop/created")
		testbed.Check(t, err)
		wantLines(t, "what the Dockerfile and the feature wrote", string(created), "built", "hello")
	})
}
