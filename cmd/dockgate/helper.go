//go:build !windows

package main

import (
	"github.com/spf13/cobra"

	"dockgate/proxy/adopt"
	"dockgate/proxy/cgroup"
	"dockgate/proxy/disk"
	"dockgate/proxy/helper"
	"dockgate/proxy/mirror"
	"dockgate/proxy/portforward"
	"dockgate/proxy/subnets"
)

// helperJobs lists the work that the gateway does on the daemon's host.
var helperJobs = []*helper.Job{
	helper.Connections,
	subnets.Routes,
	portforward.Job,
	mirror.Job,
	cgroup.Job,
	disk.Job,
	adopt.Job,
}

func init() {
	parent := group(helper.Command, "Do one job on the daemon's host; the gateway runs this as a container")
	parent.Hidden = true
	for _, job := range helperJobs {
		parent.AddCommand(&cobra.Command{
			Use:  job.Name,
			Args: cobra.NoArgs,
			RunE: func(*cobra.Command, []string) error { return helper.Serve(job) },
		})
	}
}
