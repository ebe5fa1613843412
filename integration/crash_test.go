package integration

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/volume"

	"dockgate/authz/host"
	"dockgate/integration/testbed"
)

// crashCase is one operation. Its commands are docker's, split at spaces, and run in a folder with
// crashFiles. NAME is new for each run, REGISTRY is a registry, and GRANTED a folder that the user may mount.
// A command that starts with "raw" runs on the daemon's own socket.
type crashCase struct {
	name      string
	setUp     []string
	operation string
	// afterwards must work once the operation is done, whether by the gateway's recovery or by a second try.
	afterwards []string
	// undone is a change that counts as none.
	undone string
	// caches is set if the operation leaves images with no name, as the daemon's build cache.
	caches bool
	// stages is set for a build. On the containerd store it is exported under a temporary tag, and after
	// a crash what was exported is a dangling image of the namespace.
	stages bool
}

const (
	crashImport = "import --change LABEL\tNAME=1 files.tar "
	crashSleep  = " --stop-timeout 0 " + testbed.Image + " sleep 1d"
)

var crashCases = []crashCase{
	{name: "create", operation: "create --name NAME --network none" + crashSleep, afterwards: []string{"start NAME"}},
	{
		name: "create with an anonymous volume", operation: "create --name NAME --network none -v /data" + crashSleep,
		afterwards: []string{"start NAME", "exec NAME touch /data/file"},
	},
	{
		name:      "create with a relative VOLUME",
		setUp:     []string{"create --name NAME-base" + crashSleep, "commit --change VOLUME\tdata NAME-base NAME"},
		operation: "create --name NAME --network none NAME", afterwards: []string{"start NAME", "exec NAME touch /data/file"},
	},
	{
		name: "create with the socket", operation: "create --name NAME --network none -v /var/run/docker.sock:/docker.sock" + crashSleep,
		afterwards: []string{"start NAME", "exec NAME test -S /docker.sock"},
	},
	{
		name: "create below a granted folder", operation: "create --name NAME --network none -v GRANTED/NAME:/data" + crashSleep,
		afterwards: []string{"start NAME", "exec NAME touch /data/file"},
	},
	{name: "network create", operation: "network create NAME", afterwards: []string{"network inspect NAME"}},
	{
		name: "rename of a running container", setUp: []string{"run --detach --name NAME" + crashSleep},
		operation: "rename NAME NAME-new", afterwards: []string{"exec NAME-new ping -c1 NAME-new"},
	},
	{
		name: "rename of a stopped container", setUp: []string{"create --name NAME" + crashSleep},
		operation: "rename NAME NAME-new", afterwards: []string{"start NAME-new", "exec NAME-new ping -c1 NAME-new"},
	},
	{
		name: "start after the host's network prune",
		setUp: []string{
			"network create --label NAME NAME", "run --detach --name NAME --network NAME" + crashSleep, "stop NAME",
			"raw network prune --force --filter label=NAME",
		},
		operation: "start NAME", afterwards: []string{"exec NAME ping -c1 NAME"},
		undone: "+ network ns-alice__NAME", // to its user, the network was never gone
	},
	{
		name: "rm", setUp: []string{"import --change VOLUME\tdata files.tar NAME", "create --name NAME NAME /none"},
		operation: "rm NAME", afterwards: []string{"rmi NAME"},
	},
	{
		name:      "container prune",
		setUp:     []string{"import --change VOLUME\tdata files.tar NAME", "create --name NAME --label NAME NAME /none"},
		operation: "container prune --force --filter label=NAME", afterwards: []string{"rmi NAME"},
	},
	{name: "volume prune", setUp: []string{"volume create --label NAME"}, operation: "volume prune --force --filter label=NAME"},
	{name: "network prune", setUp: []string{"network create --label NAME NAME"}, operation: "network prune --force --filter label=NAME"},
	{name: "image prune", setUp: []string{crashImport + "NAME"}, operation: "image prune --all --force --filter label=NAME"},
	{
		name:      "pull",
		setUp:     []string{"raw " + crashImport + "REGISTRY/NAME", "raw push REGISTRY/NAME", "raw rmi REGISTRY/NAME"},
		operation: "pull REGISTRY/NAME", afterwards: []string{"history REGISTRY/NAME"},
	},
	{
		name:      "pull of a name that the host has",
		setUp:     []string{"raw " + crashImport + "REGISTRY/NAME", "raw push REGISTRY/NAME", "raw tag " + testbed.Image + " REGISTRY/NAME"},
		operation: "pull REGISTRY/NAME", afterwards: []string{"history REGISTRY/NAME"},
		caches: true, // the set-up leaves the pulled image with no name
	},
	{
		name: "push of a name that the host has", setUp: []string{crashImport + "REGISTRY/NAME", "raw tag " + testbed.Image + " REGISTRY/NAME"},
		operation: "push REGISTRY/NAME", afterwards: []string{"history REGISTRY/NAME"},
	},
	{name: "tag", setUp: []string{crashImport + "NAME"}, operation: "tag NAME NAME-new", afterwards: []string{"history NAME-new"}},
	{
		name: "tag over another image", setUp: []string{crashImport + "NAME", "import files.tar NAME-new"},
		operation: "tag NAME NAME-new", afterwards: []string{"history NAME-new"},
	},
	{name: "rmi", setUp: []string{crashImport + "NAME"}, operation: "rmi NAME"},
	{
		name: "commit", setUp: []string{crashImport + "NAME", "create --name NAME NAME /none"},
		operation: "commit NAME NAME-new", afterwards: []string{"history NAME-new"},
	},
	{name: "import with no name", operation: strings.TrimSpace(crashImport)},
	{name: "import", operation: crashImport + "NAME", afterwards: []string{"history NAME"}},
	{
		name: "load", setUp: []string{crashImport + "NAME", "save --output NAME.tar NAME", "rmi NAME"},
		operation: "load --input NAME.tar", afterwards: []string{"history NAME"},
	},
	{name: "build", operation: "buildx build --label NAME=1 --tag NAME .", afterwards: []string{"history NAME"}, stages: true},
	{name: "build with no name", operation: "buildx build --label NAME=1 .", stages: true},
	{name: "classic build", operation: "build --label NAME=1 --tag NAME .", afterwards: []string{"history NAME"}, caches: true},
}

func crashFiles(t *testing.T) map[string]string {
	return map[string]string{"files.tar": tarOf(t, "file", "text"), "Dockerfile": "FROM scratch\nCOPY files.tar /\n"}
}

// crashSite is a gateway with one user, behind which a relay can kill it.
type crashSite struct {
	gate                   *testbed.Gateway
	relay                  *crashRelay
	user, raw              *testbed.Client
	dir, granted, registry string
	containerd             bool
}

func newCrashSite(t *testing.T) *crashSite {
	engine := testbed.NewEngine(t, testbed.EngineOptions{Quiet: true})
	s := &crashSite{relay: newCrashRelay(t, engine), raw: engine.Raw(t), registry: testbed.NewRegistry(t, nil).Host}
	s.containerd = engine.ContainerdStore()
	s.dir, s.granted = testbed.Files(t, crashFiles(t)), testbed.Files(t, nil)
	s.gate = testbed.NewGateway(t, testbed.GatewayOptions{
		Upstream: "unix://" + s.relay.socket, Env: []string{"DOCKGATE_WORKLOAD_DIR=" + socketDir(t)},
	})
	s.user = s.gate.AddUser(t, "alice")
	s.gate.Run(t, "grant", "alice", "use", "hostimages", testbed.Image)
	s.gate.Run(t, "grant", "alice", "use", "repositories", s.registry)
	s.gate.Run(t, "grant", "alice", "use", "hostpaths", s.granted)
	// This makes what all of a namespace's containers share: its bridge, and the volume of the granted folder.
	s.command("create -v GRANTED/NAME:/data"+crashSleep, "first").OK(t)
	return s
}

func (s *crashSite) command(line, name string) *testbed.Cmd {
	client := s.user
	line, onHost := strings.CutPrefix(line, "raw ")
	if onHost {
		client = s.raw
	}
	line = strings.NewReplacer("NAME", name, "REGISTRY", s.registry, "GRANTED", s.granted).Replace(line)
	command := client.Command(strings.Split(line, " ")...).In(s.dir)
	if strings.HasPrefix(line, "build ") {
		command.WithEnv("DOCKER_BUILDKIT=0")
	}
	return command
}

// state has a line for each thing that the engine and the gateway store. It leaves out helpers at work, and their image.
func (s *crashSite) state(t *testing.T, c crashCase) (lines []string) {
	t.Helper()
	add := func(parts ...any) { lines = append(lines, strings.TrimSpace(fmt.Sprintln(parts...))) }
	awaitNone(t, "helpers that do not run", func() (ended []string) { // the engine takes a moment to remove one
		lines = nil
		var containers []container.Summary
		s.raw.Do(t, "GET", "/containers/json?all=1", "").Decode(t, &containers)
		for _, c := range containers {
			switch {
			case !strings.Contains(fmt.Sprint(c.Names), host.HelperPrefix):
				add("container", c.Names, c.State, slices.Sorted(maps.Keys(c.NetworkSettings.Networks)))
			case c.State != "running":
				ended = append(ended, c.Names...)
			}
		}
		return ended
	})
	var volumes volume.ListResponse
	s.raw.Do(t, "GET", "/volumes", "").Decode(t, &volumes)
	for _, v := range volumes.Volumes {
		add("volume", v.Name, v.Labels["dockgate.namespace"])
	}
	var networks []network.Summary
	s.raw.Do(t, "GET", "/networks", "").Decode(t, &networks)
	for _, n := range networks {
		add("network", n.Name)
	}
	var images []image.Summary
	s.raw.Do(t, "GET", "/images/json", "").Decode(t, &images)
	for _, i := range images {
		for _, tag := range i.RepoTags {
			staged := c.stages && s.containerd && strings.Contains(tag, "/alice/id:")
			if !staged && !strings.Contains(tag, "/helper.image:") {
				add("tag", tag, i.ID)
			}
		}
		if len(i.RepoTags) == 0 && !c.caches {
			add("image with no name", i.ID)
		}
	}
	for _, file := range s.records("workloads") {
		add("socket record", filepath.Base(file))
	}
	return lines
}

var randomID = regexp.MustCompile(`[0-9a-f]{12,}|\w+\.json`)

// changeSince says how the state differs from an earlier one, in words that are the same for each run of a case.
func (s *crashSite) changeSince(t *testing.T, c crashCase, before []string, name string) string {
	t.Helper()
	var change []string
	note := func(sign string, lines, others []string) {
		for _, line := range lines {
			if !slices.Contains(others, line) {
				change = append(change, sign+randomID.ReplaceAllString(strings.ReplaceAll(line, name, "NAME"), "ID"))
			}
		}
	}
	now := s.state(t, c)
	note("- ", before, now)
	note("+ ", now, before)
	slices.Sort(change)
	return strings.Join(change, "\n")
}

func (s *crashSite) awaitRest(t *testing.T) {
	t.Helper()
	testbed.Eventually(t, "the gateway to have no work left", func() bool {
		return len(s.records("journal")) == 0 && len(s.records("aliases")) == 0
	})
}

// records lists a folder of the gateway's state.
func (s *crashSite) records(folder string) []string {
	files, _ := filepath.Glob(filepath.Join(s.gate.Dir, folder, "*")) // the pattern is valid
	return files
}

func (s *crashSite) setUp(t *testing.T, c crashCase) (name string, before []string) {
	t.Helper()
	name = testbed.Name("run")
	for _, line := range c.setUp {
		s.command(line, name).OK(t)
	}
	s.awaitRest(t)
	return name, s.state(t, c)
}

// crashAt runs a case up to its nth point, and reports whether there is one. done is the change that a whole run makes.
func (s *crashSite) crashAt(t *testing.T, c crashCase, n int, done string) bool {
	name, before := s.setUp(t, c)
	point := s.relay.killDuring(t, s.gate.Process, n, func() { s.command(c.operation, name).Run(t) })
	if point == "" {
		return false
	}
	t.Logf("killed %.150s", point)
	s.gate.Start(t)
	s.awaitRest(t)
	change := s.changeSince(t, c, before, name)
	whole := []string{"", c.undone, done}
	// The engine takes a moment to remove a container that has ended.
	for deadline := time.Now().Add(testbed.Patience); !slices.Contains(whole, change) && time.Now().Before(deadline); {
		time.Sleep(100 * time.Millisecond)
		change = s.changeSince(t, c, before, name)
	}
	if !slices.Contains(whole, change) {
		t.Errorf("it is neither undone nor finished:\n%s\nwhere a whole run gives:\n%s", change, done)
		return true
	}
	goOn := c.afterwards
	if change != done {
		goOn = append([]string{c.operation}, goOn...)
	}
	for _, line := range goOn {
		if result := s.command(line, name).Run(t); result.Code != 0 {
			t.Errorf("after the change %q, %q gives %v", change, line, result)
			break
		}
	}
	return true
}

func TestAKillAtAnyPointIsFinishedOrUndone(t *testing.T) {
	t.Parallel()
	s := newCrashSite(t)
	for _, c := range crashCases {
		t.Run(c.name, func(t *testing.T) {
			name, before := s.setUp(t, c)
			s.command(c.operation, name).OK(t)
			s.awaitRest(t)
			done := s.changeSince(t, c, before, name)
			points := 0
			for s.crashAt(t, c, points+1, done) {
				points++
			}
			if points == 0 {
				t.Error("the relay saw no change")
			}
		})
	}
}
