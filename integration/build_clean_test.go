package integration

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestCoreCleanLeavesTheNextHolderNoBuildData(t *testing.T) {
	t.Parallel()
	gate := testbed.SharedGateway(t)
	erin, bob, raw := buildUser(t, gate), buildUser(t, gate), gate.Engine.Raw(t)
	secret := testbed.Name("secret")
	// The cache mount gathers the names of all who have used it, and the output is that of whoever had the secret.
	use := func(user *testbed.Client, word string) string {
		dockerfile := "FROM busybox\nRUN --mount=type=secret,id=s cp /run/secrets/s /" + secret + "\nCOPY mark /" + user.Name + "-copy\n" +
			"RUN --mount=type=cache,target=/c echo -n " + word + ", >>/c/log && cat /c/log /" + secret + " >/out # " + user.Name
		file := testbed.Files(t, map[string]string{"s": word}) + "/s"
		return buildKitOutput(t, user, dockerfile, "--secret", "id=s,src="+file)
	}
	classic := func(user *testbed.Client) string {
		return withClassic.build(t, user, "FROM busybox AS first\nLABEL by="+user.Name+"\nFROM busybox\nLABEL and="+user.Name).OK(t)
	}
	records := func(part string) int {
		return strings.Count(raw.Do(t, "GET", "/system/df?type=build-cache", "").Body, part)
	}
	stages := func(user *testbed.Client) string {
		return listImages(t, raw, "-aq", "--filter", "label=by="+user.Name)
	}
	for _, user := range []*testbed.Client{erin, bob} {
		wantBuilt(t, "the first build", use(user, "old"), "old,old")
		classic(user)
	}
	detailed := testbed.EngineVersion() >= "26" // older ones describe their records in less detail
	var mark string
	if detailed {
		mark = sourceMark(t, raw, erin)
	}

	gate.Run(t, "namespace", "clean", erin.Name, "--yes")
	if detailed {
		if left := records(erin.Name) + records(mark); left > 0 || records(bob.Name+"-copy") == 0 {
			t.Errorf("%d of erin's records are left, and %d of bob's", left, records(bob.Name))
		}
		if history := buildRecords(t, openTunnel(t, raw), ""); len(history) == 0 || strings.Contains(fmt.Sprint(history), mark+"-") {
			t.Errorf("want bob's history and not erin's: %v", history)
		}
	}
	if stages(erin) != "" || stages(bob) == "" {
		t.Errorf("erin has the stages %q, and bob %q", stages(erin), stages(bob))
	}
	if strings.Contains(classic(erin), "Using cache") || !strings.Contains(classic(bob), "Using cache") {
		t.Error("want the classic cache for bob alone")
	}
	wantBuilt(t, "the next holder's build", use(erin, "new"), "new,new")
	want := "old,new,old"
	if testbed.EngineVersion() >= "29" { // after any prune, on its own socket too, it runs the steps on this base again
		want = "old,new,new"
	}
	wantBuilt(t, "bob's build", use(bob, "new"), want)
}

// sourceMark is what the descriptions of a namespace's cache records end with.
func sourceMark(t *testing.T, raw, user *testbed.Client) string {
	t.Helper()
	records := raw.Do(t, "GET", "/system/df?type=build-cache", "").Body
	found := regexp.MustCompile(user.Name + `-copy(-[0-9a-f]{24})`).FindStringSubmatch(records)
	if found == nil {
		t.Fatalf("no record has the mark of %s: %s", user.Name, records)
	}
	return found[1]
}
