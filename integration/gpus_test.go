package integration

import (
	"strings"
	"testing"

	"dockgate/integration/testbed"
	"dockgate/proxy/usage"
)

// The CDI devices here only set a variable, and the runtime "nvidia" is runc.
func TestGPUsNeedTheirGrantAndGiveNoOtherDevice(t *testing.T) {
	t.Parallel()
	spec := func(kind string, names ...string) string {
		for i, name := range names {
			names[i] = `{"name":"` + name + `","containerEdits":{"env":["GOT=` + kind + `"]}}`
		}
		return `{"cdiVersion":"0.6.0","kind":"` + kind + `","devices":[` + strings.Join(names, ",") + `]}`
	}
	specs := testbed.Files(t, map[string]string{"gpu.json": spec("amd.com/gpu", "0", "1", "2", "all"), "other.json": spec("vendor.example/class", "x")})
	engine := testbed.NewEngine(t, testbed.EngineOptions{
		Version: "29", Flags: strings.Fields("--cdi-spec-dir " + specs + " --add-runtime nvidia=runc --default-runtime nvidia"),
	})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	user, raw := newTenant(t, gate, "alice"), engine.Raw(t)
	gets := func(c *testbed.Client, flags, want string) {
		t.Helper()
		if got := c.Docker(t, runWith(flags, "echo $GOT")...); got != want {
			t.Errorf("%s gave %q, want %q", flags, got, want)
		}
	}
	const other, gpus, devices = "--gpus device=vendor.example/class=x", `needs gpus "`, `needs privileges "devices"`
	gets(raw, other, "vendor.example/class")

	user.Docker(t, "create", "--name", "base", testbed.Image)
	user.Docker(t, "commit", "--change", "ENV NVIDIA_VISIBLE_DEVICES=all", "base", "cuda")
	user.Refused(t, gpus, "create", "--name", "refused", "cuda")
	user.Refused(t, gpus, "create", "--name", "refused", "--env", "NVIDIA_VISIBLE_DEVICES=0", testbed.Image)
	user.Docker(t, "run", "--rm", "--network", "none", "--env", "NVIDIA_VISIBLE_DEVICES=void", "cuda", "true")
	// As if the image had changed between the check and the create.
	raw.Docker(t, "create", "--name", user.prefix+"swapped", "--network", "none", "--env", "NVIDIA_VISIBLE_DEVICES=all", testbed.Image)
	user.Refused(t, gpus, "start", "swapped")

	t.Run("by device and under a quota", func(t *testing.T) { testGPUQuota(t, gate) })

	gate.Run(t, "grant", user.Name, "use", "privileges", "gpus")
	user.Docker(t, "start", "swapped")
	gets(user.Client, "--gpus device=0", "amd.com/gpu")
	gets(user.Client, "--device amd.com/gpu=0", "amd.com/gpu")
	user.Refused(t, devices, runWith("--name refused "+other, "true")...)
	user.Refused(t, devices, runWith("--name refused --env NVIDIA_VISIBLE_DEVICES=vendor.example/class=x", "true")...)
	engine.NeverSaw(t, "POST", "refused")

	gate.Run(t, "grant", user.Name, "use", "privileges", "devices")
	gets(user.Client, other, "vendor.example/class")
}

func testGPUQuota(t *testing.T, gate *testbed.Gateway) {
	user, team := tenantWithQuota(t, gate, "{quota: {gpus: 1}}")
	create := func(name, flags string) []string {
		return strings.Fields("create --init --network none --name " + name + " " + flags + " " + testbed.Image + " sleep 600")
	}
	user.Refused(t, "dockgate grant "+user.Name+" use gpus 0", create("refused", "--gpus device=0")...)
	gate.Run(t, "grant", user.Name, "use", "gpus", "0")
	gate.Run(t, "grant", user.Name, "use", "gpus", "1")
	for flags, lacks := range map[string]string{
		"--gpus all": "all", "--gpus 3": "2", "--gpus device=2": "2", "--device amd.com/gpu=2": "2", "--env NVIDIA_VISIBLE_DEVICES=0,2": "2",
	} {
		user.Refused(t, `needs gpus "`+lacks+`"`, create("refused", flags)...)
	}

	user.Docker(t, create("first", "--gpus 1")...)
	user.Docker(t, create("same", "--device amd.com/gpu=0")...)
	other := user.Docker(t, create("other", "--env NVIDIA_VISIBLE_DEVICES=1")...)
	user.Docker(t, "start", "first", "same")
	user.Docker(t, "restart", "first")
	const over = `gpus: requested ["1"], used ["0"], limit 1`
	user.Refused(t, over, "start", "other")
	user.Refused(t, over, "restart", "other")
	user.Refused(t, over, runWith("--gpus device=1", "true")...)
	gate.Engine.NeverSaw(t, "POST", other, "start")
	if used := usageOf(t, user.Client); used.Name != team || used.Cell(usage.GPUs) != "1/1" || used.Cell(usage.Containers) != "3" {
		t.Errorf("the use is %+v", used)
	}
	user.Docker(t, "update", "--restart", "always", "first")
	user.Docker(t, "update", "--restart", "on-failure", "same")
	user.Docker(t, "stop", "first", "same")
	user.Refused(t, "as first, same, or stop them", "start", "other") // the daemon's next start would bring them back
	user.Docker(t, "update", "--restart", "no", "first", "same")
	user.Refused(t, "Start the container first", "update", "--restart", "always", "first")
	user.Docker(t, "start", "same")
	user.Docker(t, "update", "--restart", "unless-stopped", "same")
	user.Docker(t, "stop", "same")
	gate.Run(t, "grant", user.Name, "use", "gpus", "all")
	user.Refused(t, `requested ["all"]`, runWith("--gpus all", "true")...)
	user.Docker(t, "start", "other")
}
