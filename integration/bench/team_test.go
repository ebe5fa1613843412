package bench

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"dockgate/integration/testbed"
)

// BenchmarkTeam has 200 users each run a container and a Compose project, on a daemon with Docker's
// own address pools. It fails unless all do, and the host can then still make a network.
func BenchmarkTeam(b *testing.B) {
	const users = 200
	engine := testbed.NewEngine(b, testbed.EngineOptions{StockPools: true})
	gate := testbed.NewGateway(b, testbed.GatewayOptions{Engine: engine})
	gate.Run(b, "grant", "--group", "system:authenticated", "use", "hostimages", testbed.Image)
	project := `services: {web: {image: "` + testbed.Image + `", command: [sleep, "3600"], ports: ["80:80"], stop_grace_period: 0s}}`
	file := filepath.Join(testbed.Files(b, map[string]string{"compose.yaml": project}), "compose.yaml")
	var team errgroup.Group
	team.SetLimit(4)
	began := time.Now()
	for i := range users {
		user := gate.AddUser(b, fmt.Sprint("user", i))
		team.Go(func() error {
			for _, args := range [][]string{
				{"run", "-d", "--pull", "never", "--stop-timeout", "0", testbed.Image, "sleep", "3600"},
				{"compose", "-f", file, "-p", "shop", "up", "-d", "--pull", "never"},
			} {
				if result := user.Try(b, args...); result.Code != 0 {
					return fmt.Errorf("%s: %v", user.Name, result)
				}
			}
			return nil
		})
	}
	testbed.Check(b, team.Wait())
	b.ReportMetric(time.Since(began).Seconds()/users, "s/user")
	engine.Raw(b).Docker(b, "network", "create", "hosts")
}
