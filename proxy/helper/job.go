// Package helper does work on the daemon's host. It has one way to do so: it runs the gateway's own
// static binary there as a container, the helper, and talks to it over the attach stream. So the
// gateway needs no capability, and may itself be in a container or on another machine.
//
// A [Job] says what the container needs and which function runs inside. [Runner] is the gateway's
// end, and [Serve] is the helper's.
package helper

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/network"
)

// Command is the subcommand that calls [Serve]. Its argument is the name of the job.
const Command = "helper"

// Job is one kind of work. The table in cmd/dockgate/helper.go lists them all.
type Job struct {
	// Name is a lower-case word. It is part of the container's name.
	Name string
	// Needs describes the container for one target, such as a container's ID or a volume's name.
	Needs func(target string) Needs
	// Run is the function that runs inside, once for each request. Make it with [Func].
	Run Handler
	// Idle is how long a helper that [Runner.Open] started stays after its last stream.
	Idle time.Duration
}

// Needs is what a job's container gets. The zero value is the least: no network, no mounts, no
// capabilities, a read-only root and a user that is not root.
type Needs struct {
	// Network is "host" or "container:ID".
	Network container.NetworkMode
	Mounts  []mount.Mount
	// Capabilities count only for the user "0:0".
	Capabilities []string
	// User is "UID:GID".
	User string
	// HostUsers keeps the host's user IDs on a daemon that remaps them. Network implies it.
	HostUsers bool
	// Memory is the limit in bytes, in place of 256 MiB.
	Memory int64
	// Unlabelled lifts SELinux's confinement, under which a container cannot use the host's own files.
	Unlabelled bool
	// CgroupParent is in place of the daemon's.
	CgroupParent string
}

const (
	defaultUser   = "65532:65532"
	defaultMemory = 256 << 20
	maxThreads    = 256
)

// Handler serves one request inside the helper. Its context ends when the gateway closes the
// stream, and at the latest when the handler returns.
type Handler func(ctx context.Context, request json.RawMessage, stream *Stream) (result any, err error)

// Func makes a Handler of a function whose request and result travel as JSON. A job that only
// answers a question leaves the stream alone.
func Func[Request, Result any](run func(context.Context, Request, *Stream) (Result, error)) Handler {
	return func(ctx context.Context, encoded json.RawMessage, stream *Stream) (any, error) {
		var request Request
		if err := json.Unmarshal(encoded, &request); err != nil {
			return nil, err
		}
		return run(ctx, request, stream)
	}
}

// createRequest describes the container. It spells out what the daemon's own defaults could change.
func (j *Job) createRequest(image, target string) container.CreateRequest {
	needs := j.Needs(target)
	memory := cmp.Or(needs.Memory, defaultMemory)
	host := &container.HostConfig{
		AutoRemove:     true,
		NetworkMode:    cmp.Or(needs.Network, network.NetworkNone),
		Mounts:         needs.Mounts,
		CapDrop:        []string{"ALL"},
		CapAdd:         needs.Capabilities,
		ReadonlyRootfs: true,
		SecurityOpt:    []string{"no-new-privileges"},
		IpcMode:        container.IPCModeNone,
		LogConfig:      container.LogConfig{Type: "none"}, // standard output carries users' data
		Runtime:        "runc",                            // a sandbox would have a network stack of its own
		Init:           new(false),
		Resources:      container.Resources{Memory: memory, MemorySwap: memory, PidsLimit: new(int64(maxThreads))},
	}
	host.CgroupParent = needs.CgroupParent
	if needs.Unlabelled {
		host.SecurityOpt = append(host.SecurityOpt, "label=disable")
	}
	// A remapped container cannot join a network namespace that belongs to the host's users.
	if needs.HostUsers || needs.Network != "" {
		host.UsernsMode = "host"
	}
	return container.CreateRequest{HostConfig: host, Config: &container.Config{
		Image:      image,
		Entrypoint: []string{"/" + binaryName, Command, j.Name},
		User:       cmp.Or(needs.User, defaultUser),
		// On a large host, the runtime's threads alone would pass the limit.
		Env: []string{"GOMAXPROCS=2"},
		// The daemon closes standard input when the gateway's connection ends, and the helper then exits.
		OpenStdin:    true,
		StdinOnce:    true,
		AttachStdin:  true,
		AttachStdout: true,
		AttachStderr: true,
	}}
}
