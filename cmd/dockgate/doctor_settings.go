//go:build !windows

package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/swarm"

	"dockgate/engine/daemon"
	"dockgate/internal/daemonjson"
)

// daemonFacts is what the daemon's /info says that the choice of its settings depends on.
type daemonFacts struct {
	daemon.Defaults
	Containers, Images int
	DockerRootDir      string
	LiveRestoreEnabled bool
	Swarm              struct{ LocalNodeState swarm.LocalNodeState }
}

// daemonSetting is one thing that a shared host should have in its daemon.json.
type daemonSetting struct {
	// name is the key that --skip takes.
	name string
	// lines are added together or not at all.
	lines []daemonjson.Line
	// changes says what it does and what it costs.
	changes string
	// unfit, if set, says why this daemon must not have it.
	unfit string
}

// sharedHostSettings leaves out two that hardening guides have. "no-new-privileges" breaks sudo in
// every container, and "default-address-pools" takes a range that only the administrator knows to be free.
func sharedHostSettings(facts *daemonFacts, config *daemonjson.File) []daemonSetting {
	restore := daemonSetting{
		name:    "live-restore",
		lines:   []daemonjson.Line{{Key: "live-restore", Value: true, Flag: "live-restore"}},
		changes: "Everyone's containers keep running while the daemon restarts. The host can then not join a Swarm.",
	}
	if state := facts.Swarm.LocalNodeState; state != "" && state != swarm.LocalNodeStateInactive {
		restore.unfit = "a daemon in a Swarm does not start with it"
	}
	logs := daemonSetting{
		name: "log-opts",
		lines: []daemonjson.Line{
			{Key: "log-opts.max-size", Value: "10m", Flag: "log-opt"}, {Key: "log-opts.max-file", Value: "3", Flag: "log-opt"},
		},
		changes: "A new container that sets no limit keeps the last 30 MB of its log, and older lines are lost. " +
			"This covers the containers outside namespaces too.",
	}
	if driver := cmp.Or(config.Setting("log-driver"), facts.LoggingDriver); driver != "json-file" {
		logs.unfit = fmt.Sprintf("the log driver is %s, and only json-file grows without a limit", driver)
	}
	icc := daemonSetting{
		name:  "icc",
		lines: []daemonjson.Line{{Key: "icc", Value: false, Flag: "icc"}},
		changes: "Containers and BuildKit steps on the default bridge no longer reach each other, unless linked. " +
			"Namespaces and Compose projects have networks of their own, which do not change. " +
			"The daemon then needs the kernel module br_netfilter, which it loads itself.",
	}
	if on, err := strconv.ParseBool(config.Setting("iptables")); err == nil && !on {
		icc.unfit = "the daemon does not start with it while iptables is false"
	}
	builder := daemonSetting{
		name:    "builder",
		lines:   []daemonjson.Line{{Key: "builder.gc.enabled", Value: true}},
		changes: "BuildKit deletes old build cache once it passes Docker's default limits. Some builds then take longer.",
	}
	return []daemonSetting{remapSetting(facts, config), icc, restore, logs, builder}
}

func remapSetting(facts *daemonFacts, config *daemonjson.File) daemonSetting {
	remap := daemonSetting{name: "userns-remap", lines: []daemonjson.Line{{Key: "userns-remap", Value: "default", Flag: "userns-remap"}}}
	changes := []string{
		"A container's root is no longer the host's, so an account with a shell can have containers without being root.",
		fmt.Sprintf("IT HIDES WHAT THE DAEMON HOLDS NOW: %d images, %d containers and all volumes, in every namespace.",
			facts.Images, facts.Containers),
		fmt.Sprintf("They stay in %s, and are back once this line is gone. Save or copy what is needed first.", facts.DockerRootDir),
		"--privileged, --network host and --pid host then also take --userns host, as does a gateway in a container.",
		"A bound folder must be open to the remapped IDs. The daemon adds the account dockremap, whose IDs are in /etc/subuid.",
	}
	if facts.LiveRestoreEnabled {
		changes = append(changes, "Stop every container before the restart: live-restore would keep them running out of sight.")
	}
	if facts.ContainerdStore() {
		remap.lines = append(remap.lines, daemonjson.Line{Key: "features.containerd-snapshotter", Value: false, Flag: "feature"})
		changes = append(changes, "It needs the classic image store, which holds no multi-platform images or attestations.")
	}
	remap.changes = strings.Join(changes, "\n")
	switch {
	case facts.Has(daemon.Rootless):
		remap.unfit = "the daemon is rootless, which does as much"
	case facts.Has(daemon.UserNamespaces):
		remap.unfit = "the daemon already remaps user IDs"
	case facts.ContainerdStore() && config.Setting("storage-driver") != "":
		remap.unfit = "it needs the classic image store, and storage-driver names one of containerd's; take that setting out first"
	}
	return remap
}
