package integration

import (
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

// The CDI devices here only set a variable, and the runtime "nvidia" is runc.
func TestGPUsNeedTheirGrantAndGiveNoOtherDevice(t *testing.T) {
	t.Parallel()
	spec := func(kind, name string) string {
		return `{"cdiVersion":"0.6.0","kind":"` + kind + `","devices":[{"name":"` + name + `",
			"containerEdits":{"env":["GOT=` + kind + `"]}}]}`
	}
	specs := testbed.Files(t, map[string]string{"gpu.json": spec("amd.com/gpu", "0"), "other.json": spec("vendor.example/class", "x")})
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
	const other, gpus, devices = "--gpus device=vendor.example/class=x", `needs privileges "gpus"`, `needs privileges "devices"`
	gets(raw, other, "vendor.example/class")

	user.Docker(t, "create", "--name", "base", testbed.Image)
	user.Docker(t, "commit", "--change", "ENV NVIDIA_VISIBLE_DEVICES=all", "base", "cuda")
	user.Refused(t, gpus, "create", "--name", "refused", "cuda")
	user.Refused(t, gpus, "create", "--name", "refused", "--env", "NVIDIA_VISIBLE_DEVICES=0", testbed.Image)
	user.Docker(t, "run", "--rm", "--network", "none", "--env", "NVIDIA_VISIBLE_DEVICES=void", "cuda", "true")
	// As if the image had changed between the check and the create.
	raw.Docker(t, "create", "--name", user.prefix+"swapped", "--network", "none", "--env", "NVIDIA_VISIBLE_DEVICES=all", testbed.Image)
	user.Refused(t, gpus, "start", "swapped")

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
