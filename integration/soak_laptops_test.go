package integration

import (
	"flag"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

var (
	soakRounds = flag.Int("soak-rounds", 0, "how often TestSoakOfLaptops inflicts every fault; with 0 it inflicts a few, once")
	// The first five faults of this seed strike the gateway, the daemon, a helper, connect and a disk.
	soakSeed   = flag.Uint64("soak-seed", 294, "chooses the order and the moments of those faults")
	soakFaults = flag.String("soak-faults", "", "a regular expression for the names of those faults")
)

// office is a server of its own, and the people who work on it from their laptops.
type office struct {
	*testing.T
	gate        *testbed.Gateway
	raw         *testbed.Client
	data, state smallDisk // the daemon's, and the gateway's
	people      []*worker
	// held is a job that is under way when the fault comes.
	held *soakJob
	// ended has the time at which each sandbox's client ended.
	ended map[string]time.Time
}

func newOffice(t *testing.T) *office {
	testbed.SkipIfRootless(t, "cgroups")
	o := &office{T: t, data: newSmallDisk(t), state: newSmallDisk(t), ended: map[string]time.Time{}}
	engine := testbed.NewEngine(t, testbed.EngineOptions{Quiet: true, Flags: []string{"--data-root", string(o.data)}})
	if engine.Version < "26" {
		t.Skip("this engine has no mirrors")
	}
	state := filepath.Join(string(o.state), "state")
	o.gate = testbed.NewRemoteGateway(t, testbed.GatewayOptions{Engine: engine, Env: []string{"DOCKGATE_DIR=" + state, "DOCKGATE_LOGIN_TTL=20s"}})
	o.gate.Dir = state
	o.raw = engine.Raw(t)
	o.gate.Run(t, "grant", "--group", "system:authenticated", "use", "hostimages", testbed.Image)
	// Bob's project is on the disk of his home folder, where the trash is, and Alice's is not.
	shared := newSmallDisk(t)
	o.people = []*worker{o.hire("alice", newSmallDisk(t), newSmallDisk(t)), o.hire("bob", shared, shared)}
	return o
}

// fault breaks something, and returns what mends it.
type fault struct {
	name    string
	inflict func(*office) (mend func())
}

var laptopFaults = []fault{
	{"the gateway killed", func(o *office) func() {
		o.gate.Process.Kill()
		return func() { o.gate.Start(o.T) }
	}},
	{"the daemon killed", func(o *office) func() {
		o.gate.Engine.Kill()
		return func() { o.gate.Engine.Start(o.T) }
	}},
	helperKilled("mirror"), helperKilled("portforward"), helperKilled("cgroups"), helperKilled("disk"), helperKilled("routes"),
	{"connect killed", eachPerson(func(w *worker) func() {
		w.Crash(w.T)
		return w.connect
	})},
	{"the sandbox killed", func(o *office) func() {
		o.held.Kill()
		return func() {}
	}},
	{"the renewer killed", eachPerson(func(w *worker) func() {
		killed := w.awaitRenewer(0)
		testbed.Check(w.T, syscall.Kill(killed, syscall.SIGKILL))
		return func() { w.awaitRenewer(killed) }
	})},
	{"the link cut", eachPerson(func(w *worker) func() { return w.Unplug(w.T) })},
	{"the daemon's disk full", func(o *office) func() { return o.data.fill(o.T) }},
	{"the gateway's disk full", func(o *office) func() {
		free := o.state.fill(o.T)
		testbed.Eventually(o.T, "a job to hear why it gets no sandbox", func() bool {
			return strings.Contains(o.people[0].startJob("true").Wait(o.T).Stderr, "its disk is full")
		})
		return free
	}},
	{"the home folder's disk full", eachPerson(func(w *worker) func() { return w.home.fill(w.T) })},
	{"the project's disk full", eachPerson(func(w *worker) func() { return w.work.fill(w.T) })},
}

func eachPerson(inflict func(*worker) (mend func())) func(*office) func() {
	return func(o *office) func() {
		var mends []func()
		for _, w := range o.people {
			mends = append(mends, inflict(w))
		}
		return func() {
			for _, mend := range mends {
				mend()
			}
		}
	}
}

func (o *office) helpers(job string) []string {
	return strings.Fields(o.raw.Docker(o.T, "ps", "--all", "--quiet", "--filter", "name=^dockgate-helper-"+job))
}

func helperKilled(job string) fault {
	return fault{"the helper " + job + " killed", func(o *office) func() {
		testbed.Eventually(o.T, "a helper to kill", func() (killed bool) {
			for _, id := range o.helpers(job) {
				killed = ask(o.raw, "POST", "/containers/"+id+"/kill", "").Status == http.StatusNoContent || killed
			}
			if !killed { // some end when they are idle
				o.people[0].Dockgate("usage").Run(o.T)
				o.people[0].Try(o.T, "network", "create", "wake")
				o.people[0].Try(o.T, "network", "rm", "wake")
			}
			return killed
		})
		return func() {}
	}}
}

// suffer has one fault strike while everybody works, and checks that all is well afterwards.
func (o *office) suffer(f fault, random *rand.Rand) {
	first := random.IntN(len(o.people))
	o.held = o.people[first].holdJob()
	alice, bob := o.people[0], o.people[1]
	writing := startCrowd(o.T, 100*time.Millisecond, alice.files.write, bob.files.write)
	asking := startCrowd(o.T, 200*time.Millisecond, alice.pressQuota, bob.pressQuota)
	writing.endures(o.T, "nothing broken")
	opening := o.people[1-first].startJob("docker network create own")
	time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)

	mend := f.inflict(o)
	renewing := o.people[first].Dockgate("login").Start(o.T) // it may fail, but must not cost the login
	for range 3 {
		writing.endures(o.T, f.name)
	}
	writing.stop()    // so that nothing new prompts the catching up
	asking.stopSoon() // a call may wait for the mending
	mend()
	asking.stop()
	renewing.Wait(o.T)

	for _, w := range o.people {
		w.files.awaitEqual()
	}
	for _, job := range []*soakJob{o.held, opening} {
		if name := job.finish(); name != "" {
			o.ended[name] = time.Now()
		}
	}
	for _, w := range o.people {
		w.checkService()
	}
	o.people[first].checkDiskQuota()
	for name, at := range o.ended {
		if time.Since(at) > 15*time.Second { // the gateway waits that long for a client
			awaitNoTraces(o.T, o.gate, name)
			delete(o.ended, name)
		}
	}
}

// filesBelow lists what is not a folder, by its path in dir.
func filesBelow(dir string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error { // files come and go meanwhile
		if err == nil && !entry.IsDir() {
			paths = append(paths, strings.TrimPrefix(path, dir+"/"))
		}
		return nil
	})
	return paths
}

// awaitNone waits until list is empty, and shows it if it never is.
func awaitNone(t *testing.T, what string, list func() []string) {
	t.Helper()
	var left []string
	defer func() {
		if len(left) > 0 {
			t.Logf("%s: %q", what, left[:min(len(left), 20)])
		}
	}()
	testbed.Eventually(t, "there to be no "+what, func() bool {
		left = list()
		return len(left) == 0
	})
}

// lastingState matches what the state folder keeps when all its users have gone.
var lastingState = regexp.MustCompile(`^(pki|policy|users|recent-events)/|^last-start.json$|^builds/.*cleaned$`)

// close has everybody leave, and checks that nothing of theirs or of the faults' stays.
func (o *office) close() {
	for _, w := range o.people {
		awaitNone(o.T, "traces of sandboxes", func() []string { return traces(o.T, o.gate, w.Name+".") })
	}
	for job, most := range map[string]int{"mirror": len(o.people), "portforward": 1, "cgroups": 1, "disk": 1, "routes": 1} {
		awaitNone(o.T, "surplus helpers for "+job, func() []string {
			ids := o.helpers(job)
			return ids[min(most, len(ids)):]
		})
	}
	for _, w := range o.people {
		w.leave()
		o.gate.Run(o.T, "namespace", "clean", w.Name, "--yes")
		awaitNone(o.T, "cgroups", func() []string { return filesOf(o.T, o.gate.Engine.Cgroup("memory", cgroupOf(w.Name)+"*")) })
	}
	awaitNone(o.T, "files in the state folder", func() []string {
		return slices.DeleteFunc(filesBelow(o.gate.Dir), func(path string) bool {
			return lastingState.MatchString(path) && !strings.Contains(path, ".tmp-")
		})
	})
	o.gate.Stop(o.T)
	for _, list := range []string{"ps --all --format {{.Names}}", "volume ls --quiet", "network ls --filter type=custom --format {{.Name}}"} {
		awaitNone(o.T, "lines in docker "+list, func() []string { return strings.Fields(o.raw.Docker(o.T, strings.Fields(list)...)) })
	}
	if routes := o.gate.Engine.Command("ip", "route").OK(o.T); strings.Contains(routes, "br-") {
		o.Errorf("a subnet is left:\n%s", routes)
	}
}

func TestSoakOfLaptopsWhileThingsBreak(t *testing.T) {
	t.Parallel()
	chosen, err := regexp.Compile(*soakFaults)
	testbed.Check(t, err)
	faults := slices.DeleteFunc(slices.Clone(laptopFaults), func(f fault) bool { return !chosen.MatchString(f.name) })
	random := rand.New(rand.NewPCG(*soakSeed, 0))
	o := newOffice(t)
	for round := range max(*soakRounds, 1) {
		random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		if *soakRounds == 0 {
			faults = faults[:min(len(faults), 5)]
		}
		for _, f := range faults {
			t.Logf("%s, round %d: %s", time.Now().Format(time.TimeOnly), round+1, f.name)
			o.suffer(f, random)
		}
	}
	o.close()
}
