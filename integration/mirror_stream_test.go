package integration

import (
	"context"
	"testing"

	"dockgate/filesync"
	"dockgate/integration/testbed"
	"dockgate/proxy/connectwire"
)

// The helper has few capabilities, and there it is not the host's root either.
func TestAMirrorsHelperReachesEveryOwnersFilesUnderRemappedUsers(t *testing.T) {
	t.Parallel()
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: newRemappedEngine(t)})
	project := testbed.Files(t, map[string]string{"in": "hello"})
	alice := offerPaths(t, newTenant(t, gate, "alice"), project)
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	defer cancel()

	local, err := filesync.Open(testbed.Files(t, nil), filesync.Options{Home: testbed.Files(t, nil)})
	testbed.Check(t, err)
	_, err = local.Add(project, false)
	testbed.Check(t, err)
	stream, err := connectwire.OpenMirror(alice.Dial(t), ownMachine)
	testbed.Check(t, err)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = local.Run(ctx, stream) // it ends with the test
	}()
	t.Cleanup(func() {
		<-ended
		testbed.Check(t, local.Close())
	})

	testbed.Check(t, local.Upload(ctx))
	alice.Docker(t, "run", "--rm", "--network", "none", "--user", "999", "-v", project+":/w", "-v", socketBind, testbed.Image,
		"sh", "-c", "test -S "+daemonSocket+" && mkdir -m 700 /w/data && cp /w/in /w/data/out && chmod 600 /w/data/out")
	testbed.Check(t, local.Download(ctx))
	testbed.Command("grep", "hello", project+"/data/out").OK(t)
}
