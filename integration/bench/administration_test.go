package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"dockgate/integration/testbed"
)

// BenchmarkAdministration times the commands for a team at a usual size and at ten times that.
func BenchmarkAdministration(b *testing.B) {
	rows := table{"command\tsize\ttime, ms"}
	defer rows.print(b)
	engine := testbed.NewEngine(b, testbed.EngineOptions{Quiet: true})
	for _, users := range []int{25, 250} {
		b.Run(fmt.Sprint("users=", users), func(b *testing.B) { timeTeamCommands(b, &rows, engine, users) })
	}
	for _, megabytes := range []int{100, 1000} {
		b.Run(fmt.Sprint("adopt=", megabytes), func(b *testing.B) { timeAdopt(b, &rows, engine, megabytes) })
	}
}

// timeTeamCommands has every user log in and make a volume. The last logins are the ones that count.
func timeTeamCommands(b *testing.B, rows *table, engine *testbed.Engine, users int) {
	b.Helper()
	gate := testbed.NewGateway(b, testbed.GatewayOptions{Engine: engine})
	var invites, logins []float64
	var person *testbed.Client
	own := func(args ...string) *testbed.Cmd {
		return testbed.Command(gate.Binary, args...).WithEnv(person.Env()...)
	}
	for range users {
		var line string
		person = testbed.NewClient(b, "", "")
		invites = append(invites, timed(func() { line = gate.Run(b, "invite", testbed.Name("user")) }).Seconds())
		logins = append(logins, timed(func() { own(append(strings.Fields(line)[1:], "--no-background")...).OK(b) }).Seconds())
		person.Docker(b, "volume", "create", "data")
	}
	report := func(command string, seconds float64) { rows.add("%s\t%d users\t%.0f", command, users, 1000*seconds) }
	report("invite", middle(invites[users-rounds:]))
	report("login", middle(logins[users-rounds:]))
	repeated := func(cmd *testbed.Cmd) float64 {
		return medians(3, func() time.Duration { return timed(func() { cmd.OK(b) }) })[0]
	}
	report("usage, a user's own", repeated(own("usage")))
	for _, command := range []string{"usage", "user list", "who-can --root"} {
		report(command, repeated(gate.Command(strings.Fields(command)...)))
	}
}

// timeAdopt moves a volume of files that have 100 kB each.
func timeAdopt(b *testing.B, rows *table, engine *testbed.Engine, megabytes int) {
	b.Helper()
	gate := testbed.NewGateway(b, testbed.GatewayOptions{Engine: engine})
	raw, user, volume := engine.Raw(b), gate.AddUser(b, testbed.Name("user")), testbed.Name("data")
	raw.Docker(b, "volume", "create", volume)
	dir := raw.Docker(b, "volume", "inspect", "--format", "{{.Mountpoint}}", volume)
	testbed.Command("sh", "-c", fmt.Sprintf("head -c %dMB /dev/urandom | split -b 100kB", megabytes)).In(dir).OK(b)
	took := timed(func() { gate.Run(b, "namespace", "adopt", user.Name, volume, "--yes") })
	rows.add("namespace adopt\t%d MB in %d files\t%d", megabytes, 10*megabytes, took.Milliseconds())
	user.Docker(b, "volume", "rm", volume)
}
