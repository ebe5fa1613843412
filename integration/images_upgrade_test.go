package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"dockgate/integration/testbed"
)

// Releases without a journal noted their work as empty images, which this test makes as they did.
func TestWorkThatWasNotedAsImagesIsUndone(t *testing.T) {
	t.Parallel()
	gate, registry := testbed.NewGateway(t, testbed.GatewayOptions{}), testbed.NewRegistry(t, nil)
	raw, mark := gate.Engine.Raw(t), testbed.Name("old")
	hostname, err := os.Hostname()
	testbed.Check(t, err)
	gate.Stop(t)
	note := func(tag string) {
		label := "LABEL dockgate.bare=true dockgate.gateway=" + digest.FromString(hostname+" "+gate.Addr).Encoded()
		raw.Command("import", "--message", tag, "--change", label, "-", "dockgate.invalid/"+tag).WithStdin(tarOf(t)).OK(t)
	}
	stored := strings.Replace(registry.Host, ":", "_", 1)

	pulled := publishImage(t, registry, gate.Engine, "pulled"+mark, "pulled:1")
	raw.Docker(t, "pull", pulled)
	pinned, id := raw.Docker(t, "inspect", "-f", "{{index .RepoDigests 0}}", pulled), imageID(t, raw, pulled)
	raw.Docker(t, "rmi", pulled)
	raw.Docker(t, "pull", pinned)
	note("pull.job/sha256/" + stored + "/pulled:" + pinned[strings.LastIndex(pinned, ":")+1:])

	pushed := registry.Host + "/pushed:1"
	hosts := loadImage(t, raw, "hosts"+mark, "dockgate.invalid/push.old/"+stored+"/pushed:1")
	own := "dockgate.invalid/" + mark + "/" + stored + "/pushed:1"
	loadImage(t, raw, "own"+mark, own, pushed, "dockgate.invalid/push.new/"+stored+"/pushed:1")
	note("push.job/" + stored + "/pushed:1")
	note("gate.void/id:" + mark)

	gate.Start(t)
	left := func() string { return listImages(t, raw, "--digests", "--format", "{{.Repository}}:{{.Tag}}") }
	testbed.Eventually(t, "the notes to go", func() bool { return !strings.Contains(left(), ".job/") && !strings.Contains(left(), "id:"+mark) })
	wantAbsent(t, "the host", left(), registry.Host+"/pulled", "push.new/"+stored, "push.old/"+stored)
	wantLines(t, "the host's tag", imageID(t, raw, pushed), hosts)
	wantLines(t, "the namespace's image", markOf(t, raw, own), "own"+mark)
	raw.Docker(t, "rmi", id) // it stays, as the host may have had it
}
