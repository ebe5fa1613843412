package integration

import (
	"runtime"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

var basePlatforms = []string{"linux/386", "linux/amd64", "linux/arm/v6", "linux/arm/v7", "linux/arm64"}

func TestBuildsGetTheBaseOfTheirPlatform(t *testing.T) {
	t.Parallel()
	base := testbed.NewRegistry(t, nil).Host + "/" + testbed.Name("base")
	withBuildKit.build(t, containerdBuildGateway(t).Engine.Raw(t),
		"FROM scratch\nARG TARGETPLATFORM\nCOPY <<END /out\n$TARGETPLATFORM\nEND",
		"--platform="+strings.Join(basePlatforms, ","), "--output", "type=image,store=false,push=true,name="+base).OK(t)

	eachBuilder(t, func(t *testing.T, gate *testbed.Gateway, builder dockerBuilder) {
		user := buildUser(t, gate)
		// Each can run the one before it, or names no platform.
		for _, platform := range []string{"linux/386", "", "linux/arm/v6", "linux/arm/v7"} {
			flags, want := []string{"-t", "app"}, "linux/"+runtime.GOARCH
			if platform != "" {
				flags, want = append(flags, "--platform", platform), platform
			}
			builder.build(t, user, "FROM "+base+"\nLABEL a=b", flags...).OK(t)
			container := user.Docker(t, "create", "--pull", "never", "--network", "none", "app", "none")
			if archive := user.Docker(t, "cp", container+":/out", "-"); !strings.Contains(archive, want+"\n") {
				t.Errorf("the build for %q has the layers of another platform: %q", platform, strings.ReplaceAll(archive, "\x00", ""))
			}
		}
		if builder == withBuildKit {
			both := "FROM --platform=linux/amd64 " + base + " AS wide\nFROM --platform=linux/386 " + base + " AS narrow\n" +
				"FROM busybox\nCOPY --from=wide /out /a\nCOPY --from=narrow /out /b\nRUN cat /a /b >/both\n" +
				"FROM scratch\nCOPY --from=2 /both /"
			dir := t.TempDir()
			builder.build(t, user, both, "--output", dir).OK(t)
			wantBuilt(t, "two platforms in one build", readBuilt(t, dir, "both"), "linux/amd64\nlinux/386")
		}
	})
}
