package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"dockgate/client"
	"dockgate/integration/testbed"
)

const (
	workerVolumes = 3
	workerMemory  = 256 << 20
	workerDisk    = 32 << 20
)

// worker has logged in by an invitation, and serves a folder of their laptop from a container.
type worker struct {
	*testing.T
	*testbed.Laptop
	Name       string
	office     *office
	home, work smallDisk
	files      *boundFiles
	presses    int
}

func (o *office) hire(name string, home, work smallDisk) *worker {
	t := o.T
	o.gate.WritePolicy(t, name+"-quota.yaml", fmt.Sprintf("kind: Namespace\nmetadata: {name: %s}\nspec: {quota: {volumes: %d, memory: %d, disk: %d}}\n",
		name, workerVolumes, workerMemory, workerDisk))
	user := testbed.NewClient(t, "", "")
	user.Config = filepath.Join(string(home), ".docker")
	w := &worker{T: t, Laptop: testbed.NewBareLaptop(t, user), Name: name, office: o, home: home, work: work}
	t.Cleanup(func() { w.Dockgate("logout", "--force").Run(t) }) // which ends the renewer
	w.Dockgate(strings.Fields(o.gate.Run(t, "invite", name, "--namespace", name, "--role", "edit"))[1:]...).OK(t)
	w.connect()

	project := filepath.Join(string(work), "project")
	testbed.Check(t, os.Mkdir(project, 0o755))
	saveFile(t, project+"/index.html", name)
	w.manage("to start a container", func() bool {
		w.Try(t, "rm", "--force", "web")
		return w.Try(t, "run", "-d", "--name", "web", "--restart", "always", "--stop-timeout", "0", "--pull", "never",
			"-p", "80:80", "-v", project+":/site", testbed.Image, "httpd", "-f", "-h", "/site").Code == 0
	})
	volume := o.raw.Docker(t, "inspect", "--format", "{{(index .Mounts 0).Source}}", "ns-"+name+"__web")
	inMirror := filesBelow(volume)
	page := inMirror[slices.IndexFunc(inMirror, func(path string) bool { return filepath.Base(path) == "index.html" })]
	w.files = &boundFiles{
		T: t, owner: name, trash: filepath.Join(w.Config, "dockgate"),
		laptop: bindEnd{dir: project, drafts: string(work)},
		server: bindEnd{dir: filepath.Dir(filepath.Join(volume, page)), drafts: string(o.data)},
	}
	return w
}

// manage tries until it succeeds. On a slow machine a certificate this short can expire at any step.
func (w *worker) manage(what string, try func() bool) {
	w.Helper()
	testbed.Eventually(w.T, w.Name+" "+what, try)
}

func (w *worker) connect() {
	w.manage("to connect", func() bool { return w.Dockgate("connect").Run(w.T).Code == 0 })
}

// renewers lists the processes that keep this laptop's login renewed.
func (w *worker) renewers() (pids []string) {
	for _, process := range filesOf(w.T, "/proc/[0-9]*") {
		if strings.Contains(textOf(process+"/cmdline"), "--keep-renewed") && strings.Contains(textOf(process+"/environ"), "DOCKER_CONFIG="+w.Config+"\x00") {
			pids = append(pids, filepath.Base(process))
		}
	}
	return pids
}

// awaitRenewer runs commands until there is one renewer, and not the old one.
func (w *worker) awaitRenewer(old int) (pid int) {
	w.manage("to have a renewer", func() bool {
		pid, _ = strconv.Atoi(strings.Join(w.renewers(), " ")) // 0 unless there is just one
		if pid == 0 {
			w.Dockgate("whoami").Run(w.T)
		}
		return pid != 0 && pid != old
	})
	return pid
}

// ask goes through connect. A call may fail, but must not hang.
func (w *worker) ask(method, path, body string) testbed.Reply {
	reply := ask(w.Client, method, path, body)
	if strings.Contains(reply.Body, "Client.Timeout") {
		w.Errorf("%s %s got no answer: %v", method, path, reply)
	}
	return reply
}

// pressQuota asks for more volumes than the quota has, and gives one up. It reports whether it was both served and refused.
func (w *worker) pressQuota() bool {
	w.presses++
	volume := func(n int) string { return fmt.Sprint(w.Name, "-", n%(workerVolumes+1)) }
	var statuses []int
	for i := range workerVolumes + 1 {
		statuses = append(statuses, w.ask("POST", "/volumes/create", `{"Name":"`+volume(w.presses+i)+`"}`).Status)
	}
	if stored := ask(w.office.raw, "GET", "/volumes", "").Body; strings.Count(stored, `"Name":"ns-`+w.Name) > workerVolumes { // mirrors and sandboxes count
		w.Errorf("%s is over the quota: %s", w.Name, stored)
	}
	w.wantOnlyOwn(w.ask("GET", "/volumes", "").Body + w.ask("GET", "/containers/json?all=1", "").Body)
	w.ask("DELETE", "/volumes/"+volume(w.presses), "")
	return slices.Contains(statuses, http.StatusCreated) && slices.Contains(statuses, http.StatusForbidden)
}

func (w *worker) wantOnlyOwn(shown string) {
	foreign := []string{"dockgate-helper", "in-the-job"}
	for _, other := range w.office.people {
		if other != w {
			foreign = append(foreign, other.Name)
		}
	}
	if slices.ContainsFunc(foreign, func(word string) bool { return strings.Contains(shown, word) }) {
		w.Errorf("%s was shown %s", w.Name, shown)
	}
}

// checkService uses the login with docker alone, the port, and the quotas.
func (w *worker) checkService() {
	w.manage("to be logged in", func() bool {
		return w.On(w.Direct.Command("--context", contextOf(w.office.gate, w.Name), "ps", "--format", "{{.Names}}")).Run(w.T).Stdout == "web\n"
	})
	w.AwaitPage(w.T, "80", w.Name)
	w.manage("to be served up to the quota", w.pressQuota)
	w.manage("to leave room for a job", func() bool { return w.Try(w.T, "volume", "prune", "--all", "--force").Code == 0 })
	w.manage("to have a limit on memory", func() bool { return cgroupLimit(w.office.gate.Engine, w.Name, "memory") == workerMemory })
}

// checkDiskQuota goes over it and back.
func (w *worker) checkDiskQuota() {
	const create = `{"Image":"` + testbed.Image + `","HostConfig":{"NetworkMode":"none"}}`
	big := filepath.Join(w.files.server.dir, "..", "big") // beside the bind, so it does not travel
	testbed.Command("fallocate", "--length", fmt.Sprint(workerDisk+1<<20), big).OK(w.T)
	creates := func(status int) func() bool {
		return func() bool {
			w.Dockgate("usage").Run(w.T) // which measures
			defer w.ask("DELETE", "/containers/probe", "")
			return w.ask("POST", "/containers/create?name=probe", create).Status == status
		}
	}
	w.manage("to be refused over the disk quota", creates(http.StatusForbidden))
	testbed.Check(w.T, os.Remove(big))
	w.manage("to be served under the disk quota", creates(http.StatusCreated))
}

// soakJob is a run of `dockgate sandbox`.
type soakJob struct {
	*testbed.Process
	owner *worker
	dir   string
}

func (w *worker) startJob(script string) *soakJob {
	dir := testbed.Files(w.T, map[string]string{"in": w.Name})
	script = `echo "$DOCKGATE_SANDBOX"; docker ps --all --format 'sees {{.Names}}'; ` + script
	return &soakJob{w.On(inSandbox(w.T, w.Direct, script)).In(dir).Start(w.T), w, dir}
}

// holdJob returns a job that has a container with a bind, which writes a file once the job gets a line.
func (w *worker) holdJob() (job *soakJob) {
	w.manage("to run a job", func() bool {
		job = w.startJob(`docker run -d --name in-the-job --stop-timeout 0 --pull never -v "$PWD:/w" ` + testbed.Image + ` sleep 3600
			echo ready; read line; docker exec in-the-job cp /w/in /w/out`)
		ready := func() bool { return strings.Contains(job.Stdout(), "ready") }
		w.manage("to see a job start or fail", func() bool { return ready() || !job.Running() })
		if !ready() {
			w.Logf("a job did not start: %s", job.Stderr())
			time.Sleep(2 * time.Second) // as a killed job's volumes count for a while
		}
		return ready()
	})
	return job
}

// finish returns the name of the sandbox, if it got one. A job may fail, but must not say that it has succeeded then.
func (j *soakJob) finish() (name string) {
	w := j.owner
	_, _ = fmt.Fprintln(j.Stdin) // it may have ended
	result := j.Wait(w.T)
	if result.Code == 0 && strings.Contains(result.Stdout, "ready") {
		wantText(w.T, "the job's output", textOf(j.dir+"/out"), w.Name)
	}
	if result.Code != 0 {
		w.Logf("a job failed with %d: %s", result.Code, result.Stderr)
	}
	if strings.Contains(result.Stdout, "sees") {
		w.Errorf("a new sandbox is not empty: %s", result)
	}
	name, _, _ = strings.Cut(result.Stdout, "\n")
	return name
}

// leave sees one more renewal and one more job, logs out, and checks the laptop.
func (w *worker) leave() {
	certificate := filepath.Join(client.Config(w.Config).ContextCertDir(contextOf(w.office.gate, w.Name)), "cert.pem")
	before := textOf(certificate)
	w.manage("to clear away the killed jobs", func() bool {
		time.Sleep(time.Second)
		return w.startJob("true").Wait(w.T).Code == 0 && filesOf(w.T, w.Config, "dockgate/sandboxes/*") == nil
	})
	w.Dockgate("disconnect").OK(w.T)
	w.manage("to get a new certificate", func() bool { return textOf(certificate) != before })
	w.Dockgate("logout").OK(w.T)
	awaitNone(w.T, "renewers", w.renewers)
	for _, path := range filesBelow(w.Config) {
		if strings.Contains(path, ".tmp-") || strings.HasPrefix(path, "contexts/") || strings.HasSuffix(path, ".sock") {
			w.Errorf("left on %s's laptop: %s", w.Name, path)
		}
	}
}
