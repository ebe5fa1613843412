package integration

import (
	"io"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/authz"
	"dockgate/integration/testbed"
)

func TestAnAdoptedProjectKeepsItsDataWhenComposeRecreatesIt(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw := gate.Engine.Raw(t)
	user, project, port := testbed.Name("alice"), testbed.Name("shop"), testbed.Port()
	alice, edge := gate.AddUser(t, user), testbed.Name("edge")
	raw.Docker(t, "network", "create", edge)
	raw.Docker(t, "create", "--network", edge, testbed.Image)
	file := filepath.Join(testbed.Files(t, map[string]string{"compose.yaml": `
services:
  db:
    image: ` + testbed.Image + `
    pull_policy: never
    command: sh -c "rm -f /data/ready; sleep 0.5; touch /data/ready; exec httpd -f -p 80 -h /data"
    healthcheck: {test: wget -qO- http://127.0.0.1/ready, interval: 200ms, retries: 1000}
    stop_signal: SIGKILL
    ports: ["` + port + `:80"]
    volumes: [data:/data, /scratch]
    networks: [default, back]
  web:
    image: ` + testbed.Image + `
    pull_policy: never
    command: sh -c "wget -qO- http://db/ready && exec sleep 600"
    stop_signal: SIGKILL
    depends_on: {db: {condition: service_healthy}}
    networks: {back: {priority: 1}, edge: {}}
  backup:
    image: ` + testbed.Image + `
    pull_policy: never
    profiles: [tools]
    volumes_from: [db]
    network_mode: none
volumes: {data: }
networks: {back: {internal: true}, edge: {external: true, name: ` + edge + `}}
`}), "compose.yaml")
	compose := func(c *testbed.Client, args ...string) string {
		return c.Docker(t, append([]string{"compose", "-f", file, "-p", project}, args...)...)
	}
	compose(raw, "up", "-d")
	compose(raw, "up", "-d", "--force-recreate", "--no-deps", "db") // so it is younger than web, and names its anonymous volume
	compose(raw, "create", "--no-recreate", "backup")
	anonymous := raw.Docker(t, "inspect", "-f", `{{range .Mounts}}{{if eq .Destination "/scratch"}}{{.Name}}{{end}}{{end}}`, project+"-db-1")
	compose(raw, "exec", "db", "sh", "-c", "echo rows >/data/table; echo anonymous >/scratch/a; echo layer >/note; "+
		"ln /data/table /data/link; chown 999:998 /data /data/table; chmod 750 /data; chmod 4644 /data/table")

	gate.Command("namespace", "adopt", user, project).Fails(t, "nothing was moved")
	gate.Command("namespace", "adopt", user, project+"x", "--yes").Fails(t, `did you mean "`+project+`"`)
	gate.Command("namespace", "adopt", user, project+"_data", "--yes").Fails(t, "container/"+project+"-db-1")
	gate.Engine.NeverSaw(t, "POST", "ns-"+user)

	printed := gate.Run(t, "namespace", "adopt", user, project, "--yes")
	if !strings.Contains(printed, "dockgate grant USER use hostports "+port) || !strings.Contains(printed, "use hostnetworks "+edge) {
		t.Errorf("no word of the public port and the shared network in:\n%s", printed)
	}
	wantLines(t, "the host's containers", compose(raw, "ps", "-aq"))
	raw.Refused(t, "no such volume", "volume", "inspect", project+"_data")
	raw.Refused(t, "no such volume", "volume", "inspect", anonymous)
	wantLines(t, "the port", compose(alice, "port", "db", "80"), "0.0.0.0:"+port)
	gate.Run(t, "grant", user, "use", "hostports", port)
	gate.Run(t, "grant", user, "use", "hostnetworks", edge)
	compose(alice, "exec", "web", "wget", "-qO-", "http://db/ready")
	compose(alice, "rm", "--force", "backup")

	before := compose(alice, "ps", "-q")
	compose(alice, "up", "-d")
	wantLines(t, "the containers after an unchanged up", compose(alice, "ps", "-q"), strings.Fields(before)...)
	wantLines(t, "the files", compose(alice, "exec", "db", "cat", "/note", "/scratch/a"), "anonymous", "layer")

	compose(alice, "up", "-d", "--force-recreate")
	wantLines(t, "the page", compose(alice, "exec", "web", "wget", "-qO-", "http://db/table"), "rows")
	wantLines(t, "the volumes", compose(alice, "exec", "db", "sh", "-c", "cat /scratch/a; stat -c %n,%u:%g,%a /data; stat -c %n,%u,%a,%h /data/link"),
		"/data,999:998,750", "/data/link,999,4644,2", "anonymous")
	compose(alice, "down", "-v")
}

func TestAdoptingRefusesRootAndLosesNothingWhenItFails(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw := gate.Engine.Raw(t)
	team, data := testbed.Name("team"), testbed.Name("data")
	gate.WritePolicy(t, team+".yaml", "kind: Namespace\nmetadata: {name: "+team+"}\nspec: {quota: {containers: 1}}\n")
	member := gate.AddUser(t, testbed.Name("bob"), "--namespace", team)
	folder := testbed.Files(t, map[string]string{"config": "shared"})
	first := raw.Sleeper(t, "-v", data+":/data", "-v", folder+":/etc/app:ro", "--stop-timeout", "0")
	second := raw.Sleeper(t, "--stop-timeout", "0")
	raw.Docker(t, "exec", first, "sh", "-c", "echo kept >/data/file")

	gate.Command("namespace", "adopt", team, raw.Sleeper(t, "--cap-add", "SYS_ADMIN"), "-y").Fails(t, "root on the host")
	gate.Engine.NeverSaw(t, "POST", "ns-"+team)

	gate.Command("namespace", "adopt", team, first, second, "-y").Fails(t, "Nothing was moved") // the second is past the quota
	wantLines(t, "the original", raw.Docker(t, "exec", first, "cat", "/data/file"), "kept")
	wantLines(t, "the namespace", member.Docker(t, "ps", "-aq")+member.Docker(t, "volume", "ls", "-q"))

	// A command that is killed leaves the move to the gateway, which finishes or undoes it.
	command := gate.Command("namespace", "adopt", team, first, "-y").Start(t)
	command.WaitFor(t, "copying the volume")
	command.Kill()
	testbed.Eventually(t, "the move is settled", func() bool {
		entries, _ := filepath.Glob(filepath.Join(gate.Dir, "journal", "adopt.*"))
		return len(entries) == 0
	})
	if raw.Try(t, "exec", first, "true").Code == 0 {
		printed := gate.Run(t, "namespace", "adopt", team, first, "-y")
		if !strings.Contains(printed, "use hostpaths/readonly "+folder) {
			t.Errorf("no word of the folder in:\n%s", printed)
		}
	}
	wantLines(t, "the copy", raw.Docker(t, "exec", "ns-"+team+"__"+first, "cat", "/data/file", "/etc/app/config"), "kept", "shared")
	member.Docker(t, "rm", "-f", first)
}

func TestAdoptingRefusesWhatWouldLoseOrBreakSomething(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw := gate.Engine.Raw(t)
	member, team := tenantWithQuota(t, gate, "{quota: {disk: 6Mi}}")
	refused := func(why, name string) {
		t.Helper()
		gate.Command("namespace", "adopt", team, name, "-y").Fails(t, why)
	}
	create := func(args ...string) string {
		name := testbed.Name("old")
		raw.Docker(t, append(append([]string{"create", "--name", name}, args...), testbed.Image)...)
		return name
	}
	binding := func(folder string) string {
		return "type=volume,dst=/data,volume-nocopy,volume-opt=type=none,volume-opt=o=bind,volume-opt=device=" + folder
	}
	folder, kept, data := testbed.Files(t, map[string]string{"file": "kept"}), testbed.Name("kept"), testbed.Name("data")

	refused("anonymous volume with a driver or options", create("-v", folder+":/same", "--mount", binding(folder)))
	wantText(t, "the folder's file", textOf(folder+"/file"), "kept")
	refused("root on the host", create("--mount", binding("/usr/share")+",readonly,src="+testbed.Name("system")))
	member.Docker(t, "volume", "create", kept)
	refused("has volume/"+kept+" already", create("--mount", binding(folder)+",src="+kept))
	shared := create()
	refused("container/"+create("--network", "container:"+shared)+" uses the network", shared)
	raw.Docker(t, runWith("-v "+data+":/data", fill("/data/big", 7))...)
	refused("has room for", data)

	// A member takes the name while the question waits.
	raw.Docker(t, runWith("-v "+data+":/data", "rm /data/big")...)
	asking := gate.Command("namespace", "adopt", team, data).Start(t)
	asking.WaitFor(t, "[y/N]")
	member.Docker(t, "volume", "create", data)
	raw.Docker(t, runWith("-v ns-"+team+"__"+data+":/data", "echo own >/data/file")...)
	_, err := io.WriteString(asking.Stdin, "y\n")
	testbed.Check(t, err)
	asking.WaitFor(t, "has volume/"+data+" already")
	wantLines(t, "the member's file", raw.Docker(t, runWith("-v ns-"+team+"__"+data+":/data", "cat /data/file")...), "own")
}

func TestUndoingAnAdoptionSparesWhatAMemberMadeMeanwhile(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	raw := gate.Engine.Raw(t)
	member, team := tenantWithQuota(t, gate, "{}")
	remade, mounted := testbed.Name("remade"), testbed.Name("mounted")
	slow := raw.Sleeper(t, "--network", "none", "-v", remade+":/a", "-v", mounted+":/b", "--stop-signal", "SIGCONT", "--stop-timeout", "600")

	command := gate.Command("namespace", "adopt", team, slow, "-y").Start(t)
	command.WaitFor(t, "stopping "+slow)
	testbed.Eventually(t, "the stop to begin", func() bool {
		return len(gate.Engine.Saw("POST", raw.Docker(t, "inspect", "-f", "{{.Id}}", slow), "stop")) > 0
	})
	member.Docker(t, "volume", "rm", remade)
	member.Docker(t, runWith("-v "+remade+":/a", "echo own >/a/file")...)
	member.Docker(t, "create", "--name", slow, "--network", "none", "-v", mounted+":/b", testbed.Image)
	raw.Try(t, "kill", slow)
	command.WaitFor(t, "Nothing was moved")

	wantLines(t, "the member's file", member.Docker(t, runWith("-v "+remade+":/a", "cat /a/file")...), "own")
	member.Docker(t, "rm", slow)
	raw.Docker(t, "exec", slow, "true")
}

func TestATemplateGivesEachMemberOfAGroupANamespace(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	staff, data := testbed.Name("staff"), testbed.Name("data")
	gate.WritePolicy(t, staff+".yaml", "kind: NamespaceTemplate\nmetadata: {name: "+staff+"}\n"+
		"spec:\n  personalFor: [{kind: Group, name: "+staff+"}]\n  quota: {volumes: 1}\n")
	alice := gate.AddUser(t, testbed.Name("alice"), "--role", "none", "--group", staff)
	bob := gate.AddUser(t, testbed.Name("bob"), "--role", "none", "--group", staff)
	outsider := gate.AddUser(t, testbed.Name("carol"), "--role", "none")

	alice.Docker(t, "volume", "create", data)
	wantLines(t, "bob's volumes", bob.Docker(t, "volume", "ls", "-q"))
	bob.Docker(t, "volume", "create", data)
	alice.Refused(t, "exceed the quota", "volume", "create", data+"-2")
	outsider.Refused(t, "cannot create", "volume", "create", data+"-2")
	gate.Engine.NeverSaw(t, "POST", data+"-2")

	old := testbed.Name("old")
	raw, image := gate.Engine.Raw(t), testbed.Name("entry")
	raw.Docker(t, "commit", "--change", `ENTRYPOINT ["false"]`, raw.Docker(t, "create", testbed.Image), image)
	raw.Docker(t, "create", "--name", old, "--network", "none", "--entrypoint", "", image, "true")
	gate.Run(t, "namespace", "adopt", authz.PersonalNamespace(alice.Name), old, "-y")
	wantLines(t, "alice's containers", alice.Docker(t, "ps", "-a", "--format", "{{.Names}}"), old)
	alice.Docker(t, "start", "--attach", old)
}
