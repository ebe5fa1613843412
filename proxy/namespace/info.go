package namespace

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	"github.com/google/uuid"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/swarm"

	"dockgate/engine"
	"dockgate/proxy/api"
)

// publicInfo are the fields of /info that clients choose features by. The rest describe the host.
var publicInfo = []string{
	"ServerVersion", "OSType", "OSVersion", "OperatingSystem", "KernelVersion", "Architecture", "NCPU", "MemTotal", "SystemTime",
	"Driver", "DriverStatus", "LoggingDriver", "CgroupDriver", "CgroupVersion", "DefaultRuntime", "Isolation", "InitBinary",
	"SecurityOptions", "ExperimentalBuild", "LiveRestoreEnabled", "IndexServerAddress", "IPv4Forwarding", "OomKillDisable",
	"MemoryLimit", "SwapLimit", "KernelMemory", "KernelMemoryTCP", "CpuCfsPeriod", "CpuCfsQuota", "CPUShares", "CPUSet", "PidsLimit",
}

func (s *Scope) info(ctx context.Context) (*api.Plan, error) {
	plan, err := s.forward(ctx)
	if err != nil {
		return nil, err
	}
	plan.Show = append(plan.Show, s.showInfo)
	return plan, nil
}

func (s *Scope) showInfo(ctx context.Context, reply *http.Response) error {
	if reply.StatusCode != http.StatusOK {
		return nil
	}
	var fields map[string]json.RawMessage
	if err := engine.Peek(reply, &fields); err != nil {
		return err
	}
	containers, err := s.containers(ctx)
	if err != nil {
		return err
	}
	images, err := s.Images(ctx).List(ctx)
	if err != nil {
		return err
	}
	states := map[string]int{}
	for _, c := range containers {
		states[c.State]++
	}
	running := states[container.StateRunning] + states[container.StateRestarting]
	paused := states[container.StatePaused]
	own := map[string]json.RawMessage{
		// Tools tell daemons apart by it, so it is stable, and differs between hosts and namespaces.
		"ID":                encode(uuid.NewSHA1(uuid.Nil, append([]byte(s.prefix), fields["ID"]...))),
		"Name":              encode(s.name),
		"Images":            encode(len(images)),
		"Containers":        encode(len(containers)),
		"ContainersRunning": encode(running),
		"ContainersPaused":  encode(paused),
		"ContainersStopped": encode(len(containers) - running - paused),
		"Swarm":             encode(swarm.Info{LocalNodeState: swarm.LocalNodeStateInactive}),
	}
	maps.DeleteFunc(fields, func(key string, _ json.RawMessage) bool { return !slices.Contains(publicInfo, key) })
	maps.Copy(own, fields)
	return engine.Rewrite(reply, func(out, _ []byte) ([]byte, error) { return append(append(out, encode(own)...), '\n'), nil })
}
