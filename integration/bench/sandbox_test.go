package bench

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

var (
	jobsAtOnce = flag.Int("sandboxes-at-once", 50, "how many jobs BenchmarkSandboxes runs together")
	jobsInARow = flag.Int("sandboxes-in-a-row", 1000, "how many jobs BenchmarkSandboxes runs one after another")
)

// runner is a CI user with an image, on a gateway of its own.
type runner struct {
	*testbed.Client
	gate *testbed.Gateway
}

func newRunner(b *testing.B) runner {
	b.Helper()
	gate := testbed.NewGateway(b, testbed.GatewayOptions{Engine: theOffice(b).engine})
	user := gate.AddUser(b, testbed.Name("ci"), "--role", "ci-runner")
	gate.Run(b, "grant", user.Name, "use", "hostimages", testbed.Image)
	return runner{user, gate}
}

func (r runner) plain(script string) *testbed.Cmd {
	return testbed.Command("sh", "-ec", script).WithEnv(r.Env()...)
}

func (r runner) sandboxed(b *testing.B, script string) *testbed.Cmd {
	b.Helper()
	return testbed.Command(testbed.Binary(b), "sandbox", "--", "sh", "-ec", script).WithEnv(r.Env()...)
}

// holdings lists the files of the gateway and of the client, and the daemon's objects of sandboxes.
func (r runner) holdings(b *testing.B) (found []string) {
	b.Helper()
	for _, dir := range []string{r.gate.Dir, r.Config} {
		testbed.Check(b, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			bounded := strings.Contains(path, "/recent-events/") || strings.Contains(path, "/journal/")
			if err == nil && !entry.IsDir() && !bounded {
				found = append(found, path)
			}
			return nil
		}))
	}
	sockets, err := filepath.Glob(filepath.Join(os.TempDir(), "dockgate-*.sock"))
	testbed.Check(b, err)
	ofSandbox := regexp.MustCompile(r.Name + `\.[a-z0-9]{10}`)
	for _, list := range []string{"/containers/json?all=1", "/volumes", "/networks", "/images/json"} {
		found = append(found, ofSandbox.FindAllString(r.gate.Engine.Raw(b).Do(b, "GET", list, "").Body, -1)...)
	}
	return append(found, sockets...)
}

func (r runner) wantNothingNew(b *testing.B, before []string) {
	b.Helper()
	testbed.Eventually(b, "the last bridges are removed", func() bool {
		records, _ := os.ReadDir(filepath.Join(r.gate.Dir, "sandboxes")) // there may be no folder
		return len(records) == 0
	})
	if left := slices.DeleteFunc(r.holdings(b), func(one string) bool { return slices.Contains(before, one) }); len(left) > 0 {
		b.Errorf("left behind: %q", left)
	}
}

func (r runner) memory(b *testing.B) string {
	b.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", r.gate.Process.Pid()))
	testbed.Check(b, err)
	return string(regexp.MustCompile(`RssAnon:\s*(\d+ kB)`).FindSubmatch(status)[1])
}

// BenchmarkSandboxes measures what `dockgate sandbox` adds to a job, and that many jobs leave nothing.
func BenchmarkSandboxes(b *testing.B) {
	const run = "docker run --rm --pull never "
	b.Run("added", func(b *testing.B) {
		r, rows := newRunner(b), table{"job\tplain, ms\tin a sandbox, ms\tadded, ms"}
		for _, script := range []string{"true", "docker ps", run + "--network none busybox true", run + "busybox true"} {
			seconds := medians(rounds,
				func() time.Duration { return timed(func() { r.plain(script).OK(b) }) },
				func() time.Duration { return timed(func() { r.sandboxed(b, script).OK(b) }) })
			rows.add("%s\t%.0f\t%.0f\t%.0f", script, 1000*seconds[0], 1000*seconds[1], 1000*(seconds[1]-seconds[0]))
		}
		rows.print(b)
	})

	b.Run("at-once", func(b *testing.B) {
		r, rows := newRunner(b), table{"jobs at once\ttime, s\tthe gateway's memory"}
		const script = `docker run -d --pull never --name db -v "$PWD:/w" busybox sh -c 'echo >/w/out; sleep 600'; echo ready; read line
			test "$(docker ps -aq | wc -l)" = 1`
		r.sandboxed(b, script).In(testbed.Files(b, nil)).WithStdin("\n").OK(b)
		before, began := r.holdings(b), time.Now()
		jobs := map[string]*testbed.Process{}
		for range *jobsAtOnce {
			dir := testbed.Files(b, nil)
			jobs[dir] = r.sandboxed(b, script).In(dir).Start(b)
		}
		for _, job := range jobs {
			job.WaitFor(b, "ready")
		}
		memory := r.memory(b)
		for _, job := range jobs {
			_, err := fmt.Fprintln(job.Stdin)
			testbed.Check(b, err)
		}
		for dir, job := range jobs {
			result := job.Wait(b)
			if _, err := os.Stat(filepath.Join(dir, "out")); err != nil || result.Code != 0 || result.Stderr != "" {
				b.Errorf("a job: %v %s", err, result)
			}
		}
		rows.add("%d\t%.1f\t%s", len(jobs), time.Since(began).Seconds(), memory)
		r.wantNothingNew(b, before)
		rows.print(b)
	})

	b.Run("in-a-row", func(b *testing.B) {
		if _, err := exec.LookPath("curl"); err != nil { // the docker CLI's own start would be most of the time
			b.Skip(err)
		}
		r, rows := newRunner(b), table{"jobs so far\ttime, s\tthe gateway's memory"}
		// Every job leaves a volume, and one in a hundred a container, a subnet and a mirror too.
		scripts := map[bool]string{
			false: `curl -sf --unix-socket "${DOCKER_HOST#unix://}" --json '{"Name": "data"}' http://docker/volumes/create`,
			true:  `docker run -d --pull never -v "$PWD:/w" busybox sleep 600`,
		}
		dir := testbed.Files(b, nil)
		r.sandboxed(b, scripts[true]).In(dir).OK(b)
		before, began := r.holdings(b), time.Now()
		for i := 1; i <= *jobsInARow; i++ {
			r.sandboxed(b, scripts[i%100 == 1]).In(dir).OK(b)
			if i%max(*jobsInARow/4, 1) == 0 {
				rows.add("%d\t%.1f\t%s", i, time.Since(began).Seconds(), r.memory(b))
			}
		}
		r.wantNothingNew(b, before)
		rows.print(b)
	})
}
