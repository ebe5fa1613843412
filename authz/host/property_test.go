package host_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/go-connections/nat"
	"pgregory.net/rapid"

	"dockgate/authz/host"
)

// escape takes a create body through the gateway for a caller with the grants in folders, reads
// what is forwarded in the daemon's own types, and says how that reaches further than the grants.
func escape(ctx context.Context, body string) (admitted bool, how string) {
	var o outcome
	if o.Call, o.err = newCall("POST /containers/create "+body, folders, &fakeDaemon{}); o.err != nil {
		return false, ""
	}
	if o.grant, o.err = host.Check(ctx, o.Call, nil); o.err != nil {
		return false, ""
	}
	_, sent, err := o.sent(ctx)
	if err != nil || len(sent) == 0 {
		return false, ""
	}
	var current container.CreateRequest
	if err := json.Unmarshal(sent, &current); err != nil {
		return true, fmt.Sprintf("the daemon cannot read %s: %v", sent, err)
	}
	var topLevel container.HostConfig // as engines up to 26 also read it
	_ = json.Unmarshal(sent, &topLevel)
	for _, h := range []*container.HostConfig{current.HostConfig, &topLevel} {
		if h != nil && (reachesHost(h) || slices.ContainsFunc(h.Mounts, leavesFolders)) {
			return true, "forwarded " + string(sent)
		}
	}
	return true, ""
}

func reachesHost(h *container.HostConfig) bool {
	for _, bindings := range h.PortBindings {
		for _, binding := range bindings {
			if first, last, err := nat.ParsePortRange(binding.HostPort); err == nil && last > 0 && first < 1024 {
				return true
			}
		}
	}
	has := func(list []string, parts ...string) bool {
		text := strings.ToLower(strings.Join(list, " ") + " ")
		return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
	}
	leaves := func(bind string) bool {
		source, _, ok := strings.Cut(bind, ":")
		return ok && path.IsAbs(source) && path.Clean(source) != "/srv" || has([]string{bind}, ":rshared ") && path.IsAbs(source)
	}
	return h.Privileged || h.NetworkMode.IsHost() || h.PidMode.IsHost() || h.IpcMode.IsHost() || h.UTSMode.IsHost() ||
		h.UsernsMode.IsHost() || h.CgroupnsMode.IsHost() || h.CgroupParent != "" || h.OomScoreAdj < 0 ||
		len(h.Devices)+len(h.DeviceCgroupRules)+len(h.DeviceRequests)+len(h.Annotations) > 0 ||
		h.MaskedPaths != nil && !slices.Contains(h.MaskedPaths, "/proc/kcore") ||
		h.ReadonlyPaths != nil && !slices.Contains(h.ReadonlyPaths, "/proc/sys") ||
		has(h.CapAdd, "all ", "sys_admin ") || has(h.SecurityOpt, "unconfined", "disable", "seccomp") ||
		h.VolumeDriver != "" && h.VolumeDriver != "local" || slices.ContainsFunc(h.Binds, leaves)
}

func leavesFolders(m mount.Mount) bool {
	source, recursive := m.Source, m.BindOptions == nil || !m.BindOptions.NonRecursive && !m.BindOptions.ReadOnlyForceRecursive
	switch v := m.VolumeOptions; {
	case m.Type == mount.TypeVolume && v != nil && v.DriverConfig != nil && v.DriverConfig.Options["device"] != "":
		source = v.DriverConfig.Options["device"]
		recursive = strings.Contains(v.DriverConfig.Options["o"], "rbind") && !filepath.IsLocal(v.Subpath)
	case m.Type != mount.TypeBind:
		return false
	}
	source = path.Clean(source)
	return source != "/srv" && (source != "/docs" || !m.ReadOnly || recursive)
}

// respell writes a member's key in one of the ways that the daemon reads as the same.
func respell(t *rapid.T, member string) string {
	key, value, _ := strings.Cut(member, ":")
	return rapid.SampledFrom([]string{
		key, key, strings.ToLower(key), strings.ToUpper(key), strings.NewReplacer("s", "ſ", "k", "\u212a").Replace(key),
		fmt.Sprintf(`"\u%04x%s`, key[1], key[2:]),
	}).Draw(t, "key") + ":" + value
}

func member(t *rapid.T) string {
	source := "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"srv", "srv", "docs", "docs", "inner", "etc", "..", ".", ""}), 1, 4).Draw(t, "path"), "/")
	setting := rapid.SampledFrom(settings).Draw(t, "setting").container
	key, _, _ := strings.Cut(setting, ":")
	return respell(t, rapid.SampledFrom([]string{
		setting, key + ":null",
		`"Binds":["` + source + ":/x" + rapid.SampledFrom([]string{"", ":ro", ":rw", ":ro,z", ":rshared", ":ro,slave"}).Draw(t, "mode") + `"]`,
		fmt.Sprintf(`"Mounts":[{"Type":"bind","Source":%q,"Target":"/y",%s}]`, source, respell(t, fmt.Sprint(`"ReadOnly":`, rapid.Bool().Draw(t, "ro")))),
		volumeMount(fmt.Sprintf(`"Options":{"type":"none","o":"bind","device":%q}`, source)),
	}).Draw(t, "member"))
}

func TestWhatIsAdmittedIsHarmlessInTheDaemonsOwnTypes(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "3000", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(value); err != nil {
				t.Fatal(err)
			}
		}
	}
	hostConfig := rapid.Custom(func(t *rapid.T) string {
		return respell(t, `"HostConfig":{`+strings.Join(rapid.SliceOfN(rapid.Custom(member), 1, 3).Draw(t, "members"), ",")+"}")
	})
	verdicts := map[bool]int{}
	rapid.Check(t, func(rt *rapid.T) {
		members := rapid.SliceOfN(rapid.OneOf(hostConfig, hostConfig, rapid.Custom(member)), 1, 2).Draw(rt, "body")
		admitted, how := escape(t.Context(), "{"+strings.Join(members, ",")+"}")
		if verdicts[admitted]++; how != "" {
			rt.Fatal(how)
		}
	})
	if verdicts[true] < 100 || verdicts[false] < 100 {
		t.Errorf("the bodies are one-sided: %v", verdicts)
	}
}

func FuzzWhatIsAdmittedIsHarmless(f *testing.F) {
	for _, setting := range settings {
		f.Add(`{"HostConfig":{` + setting.container + `}}`)
	}
	f.Add(`{"Privileged":true,"HostConfig":null}`)
	f.Add(`{"HostConfig":{"Binds":["/srv/a:/a","/docs:/d:ro","/docs/b:/b:ro"]}}`)
	f.Fuzz(func(t *testing.T, body string) {
		if _, how := escape(t.Context(), body); how != "" {
			t.Fatal(how)
		}
	})
}
