package integration

import (
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// toolRegistry holds every image that the tools use, so that none asks another registry.
type toolRegistry struct {
	*testbed.Registry
	busybox string
	job     string // busybox with the docker CLI, laid out as act and the dev container CLI expect
	reaper  string
}

// The link /var/run is relative because some engines cannot copy files through an absolute one, which act does.
const jobDockerfile = `FROM ` + cliImage + `
COPY --from=` + testbed.Image + ` /etc/passwd /etc/group /etc/
RUN busybox --install -s /bin && mkdir -p /root /usr/bin && mkdir -m 1777 /tmp && \
	ln -s /bin/env /usr/bin && echo ID=busybox >/etc/os-release && ln -sfn ../run /var/run`

// importReaper gives the stand-in the label of the real image, by which the reaper spares itself.
const importReaper = `tar -c ryuk | docker import --change 'CMD ["/ryuk"]' --change 'LABEL org.testcontainers.ryuk=true' - "$0"`

var sharedToolRegistry testbed.Shared[toolRegistry]

// toolImages returns the registry, which the first caller fills from the engine of socketGateway.
func toolImages(t *testing.T, engine *testbed.Engine) *toolRegistry {
	t.Helper()
	testbed.Require(t, "testcontainers")
	return sharedToolRegistry.Get(t, func(t testing.TB) *toolRegistry { return newToolRegistry(t, engine) })
}

func newToolRegistry(t testing.TB, engine *testbed.Engine) *toolRegistry {
	t.Helper()
	raw := engine.Raw(t)
	job := testbed.Name("job")
	reaper := testbed.Name("ryuk")
	raw.Command("build", "--no-cache", "--network", "none", "--tag", job, "-").WithEnv("DOCKER_BUILDKIT=0").WithStdin(jobDockerfile).OK(t)
	testbed.Command("sh", "-euc", importReaper, reaper).In(testbed.CachePath(t, "testcontainers")).WithEnv(raw.Env()...).OK(t)
	registry := testbed.NewRegistry(t, nil)
	return &toolRegistry{
		Registry: registry,
		busybox:  registry.Seed(t, engine, testbed.Image, "busybox:1"),
		job:      registry.Seed(t, engine, job, "ci/job:1"),
		reaper:   registry.Seed(t, engine, reaper, "ci/ryuk:1"),
	}
}

// toolUser is someone who runs a tool, through a gateway that gives containers a socket.
type toolUser struct {
	*testbed.Client
	gate     *testbed.Gateway
	registry *toolRegistry
}

// inBothScopes runs test for a user who holds role in a namespace, and for one who holds it host-wide.
func inBothScopes(t *testing.T, role string, test func(*testing.T, toolUser)) {
	t.Helper()
	t.Parallel()
	for scope, flags := range map[string][]string{"namespace": nil, "host-wide": {"--host-wide"}} {
		t.Run(scope, func(t *testing.T) {
			t.Parallel()
			gate := socketGateway(t)
			registry := toolImages(t, gate.Engine)
			user := gate.AddUser(t, testbed.Name("tool"), append(flags, "--role", role)...)
			gate.Run(t, "grant", user.Name, "use", "repositories", registry.Host+"/"+user.Name)
			test(t, toolUser{user, gate, registry})
		})
	}
}

// command prepares a program that finds the tools on its PATH, and has a home and a temporary folder of its own.
func (u toolUser) command(t *testing.T, path string, args ...string) *testbed.Cmd {
	t.Helper()
	node := testbed.CachePath(t, "node")
	home := testbed.Files(t, nil)
	modules := filepath.Join(node, "node_modules")
	tools := strings.Join([]string{node + "/bin", modules + "/.bin", testbed.CachePath(t, "ci-tools") + "/bin"}, ":")
	return testbed.Command("sh", append([]string{"-c", `PATH=$0:$PATH exec "$@"`, tools, path}, args...)...).
		WithEnv(u.Env()...).WithEnv("HOME="+home, "TMPDIR="+home, "NODE_PATH="+modules)
}
