//go:build gitlab

package integration

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"dockgate/integration/testbed"
)

var gitlabRunner = flag.String("gitlab-runner", "", "the absolute path of a static gitlab-runner, which also serves as its helper")

const gitlabJobJSON = `{
	"id": %[1]d, "token": "job-token", "job_info": {"name": "test", "project_id": %[2]d}, "runner_info": {"timeout": 600},
	"git_info": {"repo_url": "http://gateway.test/shop/app.git", "ref": "main", "sha": "0123456789012345678901234567890123456789"},
	"variables": [{"key": "GIT_STRATEGY", "value": "none", "public": true}, {"key": "IMAGE", "value": "%[3]s/job:1", "public": true},
		{"key": "JOB", "value": "job%[1]d", "public": true}, {"key": "HEALTHCHECK_TCP_PORT", "value": "80", "public": true}],
	"image": {"name": "%[3]s/job:1"},
	"services": [{"name": "%[3]s/web:1", "alias": "web", "command": ["sh", "-c", "echo service of $JOB >/tmp/index.html; exec httpd -f -h /tmp"]}],
	"cache": [{"key": "main", "paths": ["kept"], "policy": "pull-push", "when": "on_success"}],
	"steps": [{"name": "script", "script": [%[4]q], "timeout": 600, "when": "on_success"}]
}`

// gitlabJob is GitLab's job API for one job, and the runner that has taken it.
type gitlabJob struct {
	runner    *testbed.Process
	cancelled atomic.Bool

	mu    sync.Mutex
	trace []byte
}

func (j *gitlabJob) log() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return string(j.trace)
}

func startGitLabJob(t *testing.T, config, description string) *gitlabJob {
	t.Helper()
	j := &gitlabJob{}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the runner sends it again
		w.Header().Set("Content-Type", "application/json")
		if j.cancelled.Load() {
			w.Header().Set("Job-Status", "canceling")
		}
		switch r.Method {
		case http.MethodPost:
			w.WriteHeader(http.StatusCreated)
			_, _ = io.WriteString(w, description)
		case http.MethodPatch:
			j.mu.Lock()
			defer j.mu.Unlock()
			j.trace = append(j.trace, body...)
			w.WriteHeader(http.StatusAccepted)
		}
	}))
	t.Cleanup(api.Close)
	config = strings.Replace(config, "[[runners]]", fmt.Sprintf("[[runners]]\nname = 'ci'\ntoken = 'runner-token'\nurl = %q", api.URL), 1)
	j.runner = testbed.Command(*gitlabRunner, "run-single", "--config", "config.toml", "--runner", "ci", "--max-builds", "1").
		In(testbed.Files(t, map[string]string{"config.toml": config})).Start(t)
	t.Cleanup(func() { t.Log(j.log()) })
	return j
}

func (j *gitlabJob) await(t *testing.T, text string) {
	t.Helper()
	j.runner.Until(t, "log "+text, func() bool { return strings.Contains(j.log(), text) })
}

// The real GitLab Runner, set up as docs/ci.md says. No archive that the tests use has it, so this is not part of CI.
func TestGitLabRunnerIsolatesItsJobs(t *testing.T) {
	gate, registry := socketGateway(t), testbed.NewRegistry(t, nil)
	raw, ci := gate.Engine.Raw(t), gate.AddUser(t, testbed.Name("shop-ci"), "--role", "ci-runner")
	gate.Run(t, "grant", ci.Name, "use", "repositories", registry.Host+"/shop")
	testbed.Command("sh", "-euc", `
		cp "$0" gitlab-runner-helper
		cp "$3" dockgate
		printf '#!/bin/sh\numask 0000\nexec sh\n' >gitlab-runner-build
		chmod 755 gitlab-runner-*
		printf 'FROM %s\nCOPY gitlab-runner-* /usr/bin/\nENV PATH=/bin:/usr/bin\n' "$1" | docker build -q -t gitlab-helper -f - .
		printf 'FROM %s\nRUN ["/bin/busybox", "--install", "-s", "/bin"]\nRUN mkdir -m 1777 /tmp\nCOPY dockgate /bin/\n' "$2" |
			docker build -q -t gitlab-job -f - .`,
		*gitlabRunner, testbed.Image, cliImage, gate.Binary).In(testbed.Files(t, nil)).WithEnv(raw.Env()...).OK(t)
	helper := registry.Seed(t, gate.Engine, "gitlab-helper", "helper:1")
	registry.Seed(t, gate.Engine, "gitlab-job", "job:1")
	registry.Seed(t, gate.Engine, testbed.Image, "web:1")
	config := testbed.Examples(t, "docs/ci.md", "Run GitLab jobs", "tcp://docker.example.com:2376", ci.Host, "/etc/gitlab-runner/shop-ci", ci.CertDir,
		"[runners.docker]", fmt.Sprintf("[runners.docker]\nhelper_image = %q", helper))[0]
	start := func(id, project int, script string) *gitlabJob {
		return startGitLabJob(t, config, fmt.Sprintf(gitlabJobJSON, id, project, registry.Host, script))
	}

	script := `
		wget -qO- http://web/
		echo "at first: [$(docker ps -aq)]"
		echo "file of $JOB" | tee kept >index.html
		printf 'FROM %s\nCOPY kept /\n' "$IMAGE" >Dockerfile
		docker build -q -t ` + registry.Host + `/shop/$JOB . && docker push -q ` + registry.Host + `/shop/$JOB
		docker run -d --name db -p 80 -v "$PWD:/src" -v data:/data "$IMAGE" httpd -f -h /src
		docker network create back
		ask() { for try in $(seq 100); do wget -qO- "http://$1/" && return; sleep 0.2; done; }
		echo "by a random port: $(ask $(ip route | awk '/default/ {print $3}'):$(docker port db 80 | head -n 1 | cut -d: -f2))"
		dockgate sandbox -- sh -ec 'docker run -d -p 8080:80 -v "$PWD:/src" "$IMAGE" httpd -f -h /src
			until page=$(wget -qO- http://127.0.0.1:8080/); do sleep 0.2; done; echo "on localhost: $page"'
		echo "by name: $(docker run --rm "$IMAGE" wget -qO- http://db/)"
		echo "$JOB waits"; until test -e /go; do sleep 0.2; done
		echo "at last: [$(docker ps -a --format '{{.Names}}')] [$(docker volume ls -q)]"`
	jobs := []*gitlabJob{start(1, 1, script), start(2, 2, script)}
	for i, j := range jobs {
		j.await(t, fmt.Sprintf("job%d waits", i+1))
	}
	// A service has the socket too.
	for _, service := range strings.Fields(ci.Docker(t, "ps", "-q", "--filter", "label=com.gitlab.gitlab-runner.type=service")) {
		wantText(t, "what a service sees", testbed.NewClient(t, "unix://"+job{service, raw}.folder(t)+"/docker.sock", "").Docker(t, "ps", "-aq"), "")
	}
	for _, build := range strings.Fields(ci.Docker(t, "ps", "-q", "--filter", "label=com.gitlab.gitlab-runner.type=build")) {
		ci.Docker(t, "exec", build, "touch", "/go")
	}
	for i, j := range jobs {
		name := fmt.Sprint("job", i+1)
		wantAbsent(t, "the runner's log", j.runner.Wait(t).Stderr, "ERROR")
		wantAll(t, j.log(), "service of "+name, "at first: []", "at last: [db] [data]", "Job succeeded",
			"by a random port: file of "+name, "on localhost: file of "+name, "by name: file of "+name)
		wantAbsent(t, "the job's log", j.log(), "ERROR", "didn't start properly", "Can't disconnect")
	}

	// The project's next job has the cache, and is cancelled.
	next := start(3, 1, `docker run -d -v "$PWD:/src" "$IMAGE" sleep 600; echo "cached: $(cat kept)"; sleep 600`)
	next.await(t, "cached: file of job1")
	next.cancelled.Store(true)
	next.runner.Wait(t)
	wantAll(t, next.log(), "canceled")

	wantLines(t, "the runner's containers", ci.Docker(t, "ps", "-aq"))
	wantLines(t, "the runner's networks", ci.Docker(t, "network", "ls", "--format", "{{.Name}}"), "bridge", "host", "none")
	wantLines(t, "the runner's volumes", ci.Docker(t, "volume", "ls", "--format", `{{.Label "com.gitlab.gitlab-runner.destination"}}`), "/cache", "/cache")
	wantNoRefusal(t, gate, ci.Name)
	testbed.Eventually(t, "only the records of the jobs' own sockets are left, which wait for an updater", func() bool {
		return !slices.ContainsFunc(traces(t, gate, ci.Name+"."), func(trace string) bool { return filepath.Dir(trace) != gate.Dir+"/workloads" })
	})
}
