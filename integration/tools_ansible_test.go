package integration

import (
	"regexp"
	"testing"

	"dockgate/integration/testbed"
)

var changedTasks = regexp.MustCompile(`changed=\d+`)

// Ansible replaces a container unless inspect gives back what the playbook asks for.
func TestASecondRunOfAPlaybookChangesNothing(t *testing.T) {
	inBothScopes(t, "edit", func(t *testing.T, user toolUser) {
		programs := testbed.CachePath(t, "ansible") + "/bin/"
		folder := testbed.Files(t, map[string]string{"site/index.html": "hello"})
		port := testbed.Port()
		user.gate.Run(t, "grant", user.Name, "use", "hostpaths", folder)
		play := func() string {
			return user.command(t, programs+"ansible-playbook", "--diff", "--inventory", "localhost,",
				"--extra-vars", "image="+user.registry.job+" prefix="+user.Name+" folder="+folder+" port="+port,
				testbed.RepoFile("integration/testdata/ansible/site.yml")).
				WithEnv("ANSIBLE_PYTHON_INTERPRETER="+programs+"python", "ANSIBLE_PIPELINING=true", "LC_ALL=C.UTF-8").OK(t)
		}
		db := user.Name + "-db"
		web := user.Name + "-web"
		agent := user.Name + "-agent"
		t.Cleanup(func() { user.Try(t, "rm", "--force", "--volumes", db, web, agent) })

		wantLines(t, "the first run", changedTasks.FindString(play()), "changed=5")
		published := user.Docker(t, "inspect", "-f", `{{(index .NetworkSettings.Ports "80/tcp" 0).HostPort}}`, web)
		wantLines(t, "the bind, at the published port", getPage(t, "http://127.0.0.1:"+published), "hello")
		user.Docker(t, "exec", agent, "sh", "-c", "docker inspect -f '{{.Name}}' "+agent+" >/data/index.html")
		wantLines(t, "what the agent wrote, through the link", user.Docker(t, "exec", web, "wget", "-qO-", "store"), "/"+agent)

		second := play()
		if changedTasks.FindString(second) != "changed=0" {
			t.Errorf("the second run made changes:\n%s", second)
		}
	})
}
