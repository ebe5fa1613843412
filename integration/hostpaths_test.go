package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// lentFolder is a user with a grant on one folder, beside which lies one that is not theirs.
type lentFolder struct {
	*testbed.Client
	gate         *testbed.Gateway
	dir, outside string
}

func lendFolder(t *testing.T, resource string) lentFolder {
	t.Helper()
	gate := testbed.SharedGateway(t)
	base := testbed.Files(t, map[string]string{"lent/site/note": "inside", "lent/disk/.keep": "", "outside/note": "outside"})
	f := lentFolder{hostWideEditor(t, gate), gate, base + "/lent", base + "/outside"}
	testbed.Check(t, os.Symlink(f.outside, f.dir+"/out"))
	testbed.Command("chown", "-R", fmt.Sprint(gate.Engine.RootID, ":", gate.Engine.RootID), base).OK(t)
	gate.Run(t, "grant", f.Name, "use", resource, f.dir)
	return f
}

// runWith is the command that runs script in a container with the flags.
func runWith(flags, script string) []string {
	return append(strings.Fields("run --rm --network none "+flags), testbed.Image, "sh", "-c", script)
}

func (f lentFolder) reads(t *testing.T, flags, file string) {
	t.Helper()
	if got := f.Docker(t, runWith(flags, "cat "+file)...); got != "inside" {
		t.Errorf("%s: %s holds %q", flags, file, got)
	}
}

func TestCoreSymlinksDoNotLeaveAGrantedFolder(t *testing.T) {
	t.Parallel()
	f := lendFolder(t, "hostpaths")
	f.reads(t, "-v "+f.dir+"/:/x:Z", "/x/site/note")
	f.Refused(t, `needs hostpaths "`+f.outside+`"`, runWith("-v "+f.dir+"/../outside:/x", "true")...)
	f.Refused(t, "mount the path with -v", "volume", "create", "-o", "type=none", "-o", "o=bind", "-o", "device="+f.dir+"/out")
	f.gate.Engine.NeverSaw(t, f.outside)
	f.gate.Engine.NeverSaw(t, f.dir+"/out")
	if testbed.EngineVersion() == "20.10" {
		f.Refused(t, "engines before 26", runWith("-v "+f.dir+"/out:/x", "true")...)
		return
	}

	const escape = "a symlink leads out of the granted host folder"
	f.Refused(t, escape, runWith("-v "+f.dir+"/out:/x", "true")...)
	f.Refused(t, escape, runWith("--mount type=bind,dst=/x,src="+f.dir+"/out/note", "true")...)
	f.Command(runWith("-v "+f.dir+"/out:/x", "true")...).WithEnv("DOCKER_API_VERSION=1.41").Fails(t, escape)

	// A grant further in does not move the boundary, and a link made later is caught too.
	f.gate.Run(t, "grant", f.Name, "use", "hostpaths", f.dir+"/site")
	web := f.Sleeper(t, "--network", "none", "-v", f.dir+"/site:/x")
	heir := f.Sleeper(t, "--network", "none", "--volumes-from", web)
	if got := f.Docker(t, "exec", heir, "ls", "/x"); got != "note" {
		t.Errorf("--volumes-from shows %q", got)
	}
	f.Docker(t, "stop", web, heir)
	f.Docker(t, runWith("-v "+f.dir+":/x", "mv /x/site /x/old && ln -s "+f.outside+" /x/site")...)
	f.Refused(t, escape, "start", web)
	f.Refused(t, escape, "start", heir)
	if copied := f.Try(t, "cp", web+":/x/note", "-"); copied.Code == 0 || strings.Contains(copied.Stdout, "outside") {
		t.Errorf("docker cp followed the link: %v", copied)
	}
}

func TestPathsBelowAGrantedFolderWorkLikeBinds(t *testing.T) {
	t.Parallel()
	f := lendFolder(t, "hostpaths")
	testbed.Check(t, os.Symlink("site", f.dir+"/current"))
	f.reads(t, "-v "+f.dir+"/site/note:/note:ro,z", "/note")
	f.reads(t, "-v "+f.dir+"/current:/x", "/x/note")
	f.Python(`client.containers.run(sys.argv[1], ["cp", "/x/note", "/x/copy"], volumes={sys.argv[2]: {"bind": "/x", "mode": "rw"}}, network_mode="none", remove=True)`,
		testbed.Image, f.dir+"/site").OK(t)

	// An empty folder stays empty: a volume would take the image's files.
	testbed.Check(t, os.Mkdir(f.dir+"/empty", 0o755))
	web := f.Sleeper(t, "--network", "none", "-v", f.dir+"/empty:/etc")
	if _, err := os.Stat(f.dir + "/empty/passwd"); err == nil {
		t.Error("the image's files were copied to the host")
	}

	volume := f.gate.Engine.Raw(t).Docker(t, "inspect", "--format", "{{(index .Mounts 0).Name}}", web)
	other := hostWideEditor(t, f.gate)
	other.Refused(t, `needs hostpaths "`+f.dir+`"`, "exec", web, "true")
	other.Refused(t, "are the gateway's", runWith("-v "+volume+":/x", "true")...)
	f.Docker(t, "rm", "--force", "--volumes", web)
	other.Docker(t, "volume", "rm", volume)
	other.Refused(t, "are the gateway's", "volume", "create", volume)
	f.reads(t, "-v "+f.dir+"/site:/x", "/x/copy")
}

func TestCoreAReadOnlyGrantNeverWrites(t *testing.T) {
	t.Parallel()
	f := lendFolder(t, "hostpaths/readonly")
	testbed.Command("mount", "-t", "tmpfs", "none", f.dir+"/disk").OK(t)
	defer testbed.Command("umount", "--lazy", f.dir+"/disk").OK(t)
	const readOnly, needsWritable = "Read-only file system", `needs hostpaths "`

	f.Refused(t, needsWritable, runWith("-v "+f.dir+":/x", "true")...)
	f.Command(runWith("-v "+f.dir+":/x:ro", "cat /x/site/note && touch /x/disk/new")...).WithEnv("DOCKER_API_VERSION=1.41").Fails(t, readOnly)

	volume := f.Docker(t, "volume", "create", "-o", "type=none", "-o", "o=bind,ro", "-o", "device="+f.dir)
	defer f.Docker(t, "volume", "rm", volume)
	f.Refused(t, needsWritable, runWith("-v "+volume+":/x", "true")...)
	f.reads(t, "-v "+volume+":/x:ro", "/x/site/note")

	source := f.dir + "/site"
	if testbed.EngineVersion() == "20.10" {
		source = f.dir
	}
	web := f.Sleeper(t, "--network", "none", "-v", source+":/x:ro")
	f.Refused(t, "ermission denied", "exec", web, "mount", "-o", "remount,rw", "/x")
	f.Refused(t, readOnly, runWith("--volumes-from "+web+":rw", "touch /x/new")...)
	f.Refused(t, "read-only", "cp", filepath.Join(f.outside, "note"), web+":/x/new")
}

func TestGrantedFoldersAndBorrowedVolumesWorkInANamespace(t *testing.T) {
	t.Parallel()
	f := lendFolder(t, "hostpaths")
	volume := f.Docker(t, "volume", "create", "-o", "type=none", "-o", "o=bind", "-o", "device="+f.dir, testbed.Name("lent"))
	f.Client = f.gate.AddUser(t, testbed.Name("tenant"))
	f.gate.Run(t, "grant", f.Name, "use", "hostimages", testbed.Image)
	f.gate.Run(t, "grant", f.Name, "use", "hostvolumes", volume)
	f.reads(t, "-v "+volume+":/x", "/x/site/note")

	f.Refused(t, `needs hostpaths "`+f.dir+`/site"`, runWith("-v "+f.dir+"/site:/x", "true")...)
	f.gate.Run(t, "grant", f.Name, "use", "hostpaths", f.dir)
	f.reads(t, "-v "+f.dir+"/site:/x", "/x/note")
	f.Refused(t, "a symlink leads out", runWith("-v "+f.dir+"/out:/x", "true")...)
}
