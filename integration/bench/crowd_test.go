package bench

import (
	"flag"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"dockgate/integration/testbed"
)

var crowdSize = flag.Int("crowd", 5000, "how many tags, volumes and containers of others BenchmarkCrowd makes, of each kind")

// crowdCase is a docker command whose time should not depend on what others have.
type crowdCase struct {
	name          string
	command       string // split at spaces; it runs in a folder with commandFiles
	before, after string // commands around each run, untimed
	underQuota    bool
}

var crowdCases = []crowdCase{
	{name: "ps", command: "ps"},
	{name: "ps-all", command: "ps --all"},
	{name: "images", command: "images"},
	{name: "volume-ls", command: "volume ls"},
	{name: "system-df", command: "system df"},
	{name: "create-under-quota", command: "create --name made --volume data:/data busybox", after: "rm made", underQuota: true},
	// On a user-defined network, as a namespace's bridge is one.
	{name: "run", command: "run --rm --network back busybox true"},
	{name: "rmi-tag", before: "tag busybox spare", command: "rmi spare"},
	{name: "rmi-image", before: "import small.tar spare", command: "rmi spare"},
	{name: "pull", command: "pull REGISTRY/pulled", after: "rmi REGISTRY/pulled"},
	{name: "build", command: "build --quiet --tag app ."},
}

const crowdTarget = 1.15

// BenchmarkCrowd times the docker CLI in a namespace against the daemon's socket, on a host that is
// full of other namespaces' objects.
func BenchmarkCrowd(b *testing.B) {
	pki := testbed.NewPKI(b)
	engine := testbed.NewEngine(b, testbed.EngineOptions{Quiet: true, PKI: pki})
	daemonTLS := testbed.NewClient(b, "tcp://"+engine.TLSAddr, pki.Client(b, "operator"))
	policy := map[string]string{"limited.yaml": "kind: Namespace\nmetadata: {name: limited}\nspec: {quota: {containers: 50, volumes: 50}}\n"}
	raw, gate := engine.Raw(b), testbed.NewGateway(b, testbed.GatewayOptions{Engine: engine, Policy: policy})
	user, limited := gate.AddUser(b, "alice"), gate.AddUser(b, "bob", "--namespace", "limited")
	gate.Run(b, "grant", "--group", "system:authenticated", "use", "hostimages", testbed.Image)

	dir := testbed.Files(b, commandFiles)
	testbed.Command("sh", "-c", "tar -cf small.tar Dockerfile && head -c 64M /dev/urandom >layer && tar -cf large.tar layer && rm layer").In(dir).OK(b)
	registry := testbed.NewRegistry(b, nil)
	raw.Command("import", "large.tar", "pulled").In(dir).OK(b)
	registry.Seed(b, engine, "pulled", "pulled")
	raw.Docker(b, "rmi", "pulled")
	docker := func(c *testbed.Client, command string) {
		if command != "" {
			c.Command(strings.Fields(strings.ReplaceAll(command, "REGISTRY", registry.Host))...).In(dir).OK(b)
		}
	}
	for _, c := range []*testbed.Client{raw, user} {
		docker(c, "network create back")
		docker(c, "run --detach --network none --volume data:/data busybox sleep 1d")
	}
	fillWithOthers(b, raw, *crowdSize)

	report := table{fmt.Sprintf("beside %d of each kind\tsocket\tdaemon's mTLS\tnamespace\tratio\ttarget", *crowdSize)}
	defer report.print(b)
	for _, c := range crowdCases {
		clients := []*testbed.Client{viaSocket: raw, viaDaemonTLS: daemonTLS, viaDockgate: user}
		if c.underQuota {
			clients[viaDockgate] = limited
		}
		b.Run(c.name, func(b *testing.B) {
			times := interleave(len(clients), func(i int) float64 {
				var spent time.Duration
				var runs float64
				for ; spent < shortTurn/2; runs++ {
					docker(clients[i], c.before)
					spent += timed(func() { docker(clients[i], c.command) })
					docker(clients[i], c.after)
				}
				return spent.Seconds() * 1e3 / runs
			})
			ratio := median(func(round int) float64 { return times[viaDockgate][round] / times[viaSocket][round] })
			b.ReportMetric(middle(times[viaDockgate])*1e6, "ns/op")
			b.ReportMetric(ratio, "x-socket")
			report.add("%s\t%.0f ms\t%.0f ms\t%.0f ms\t%s", c.name,
				middle(times[viaSocket]), middle(times[viaDaemonTLS]), middle(times[viaDockgate]), verdict(ratio, crowdTarget))
		})
	}
}

// fillWithOthers gives 100 namespaces, together, size containers, volumes and tags. One tag in ten is
// on the image that the cases run, and the rest are spread over size/10 images.
func fillWithOthers(t testing.TB, raw *testbed.Client, size int) {
	t.Helper()
	const namespaces, tagsEach = 100, 10
	post := func(path, body string, headers ...string) error {
		if reply := raw.Do(t, "POST", path, body, headers...); reply.Status >= http.StatusMultipleChoices {
			return fmt.Errorf("%s: %v", path, reply)
		}
		return nil
	}
	name := func(i int) string { return fmt.Sprintf("ns-team%d__app%d", i%namespaces, i) }
	tag := func(i int) string {
		return fmt.Sprintf("dockgate.invalid/team%d/docker.io/library/app%d:1", i%namespaces, i)
	}
	addTag := func(i int) error {
		switch first := i - i%tagsEach; i - first {
		case 0:
			emptyArchive := strings.Repeat("\x00", 1024)
			return post(fmt.Sprintf("/images/create?fromSrc=-&repo=%s&message=%d", tag(i), i), emptyArchive, "Content-Type: application/x-tar")
		case 1:
			return post("/images/"+testbed.Image+"/tag?repo="+tag(i), "")
		default:
			return post("/images/"+tag(first)+"/tag?repo="+tag(i), "")
		}
	}
	var group errgroup.Group
	for _, add := range []func(int) error{
		addTag,
		func(i int) error { return post("/volumes/create", `{"Name":"`+name(i)+`"}`) },
		func(i int) error { return post("/containers/create?name="+name(i), `{"Image":"busybox"}`) },
	} {
		group.Go(func() (err error) {
			for i := 0; i < size && err == nil; i++ {
				err = add(i)
			}
			return err
		})
	}
	testbed.Check(t, group.Wait())
}
