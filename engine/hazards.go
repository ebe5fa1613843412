package engine

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/swarm"
)

// This file refuses values that the daemon accepts and then does not survive: it panics, or works
// without end, mostly with a lock held that other users need. The cleaner refuses nulls in bodies.

const (
	// maxLogFiles bounds max-file. To read or rotate a log, the daemon tries every number up to it.
	maxLogFiles = 10_000
	// maxReplicas bounds the tasks of one service, which a manager makes all at once, in memory.
	maxReplicas = 50_000
)

// checkHazards looks at the values of a parsed request.
func (r *Request) checkHazards() error {
	if err := checkUlimits(r.Query.Get("ulimits")); err != nil {
		return err
	}
	switch body := r.Body.(type) {
	case *ContainerCreate:
		return cmp.Or(checkGroups(body.HostConfig.GroupAdd), checkLogOptions(body.HostConfig.LogConfig.Config))
	case *swarm.ServiceSpec:
		return checkService(body)
	}
	return nil
}

// checkUlimits takes the JSON in a build's query.
func checkUlimits(text string) error {
	if text == "" {
		return nil
	}
	var ulimits []*container.Ulimit
	if err := json.Unmarshal([]byte(text), &ulimits); err != nil {
		return badRequest("error reading ulimit settings: %v", err)
	}
	if i := slices.Index(ulimits, nil); i >= 0 {
		return badRequest("ulimits.%d must be an object, not null", i)
	}
	return nil
}

// checkGroups takes a container's additional groups. An empty name makes its start panic.
func checkGroups(groups []string) error {
	if slices.Contains(groups, "") {
		return badRequest("the name of an additional group is empty")
	}
	return nil
}

func checkLogOptions(options map[string]string) error {
	for _, key := range []string{"max-file", "cache-max-file"} {
		files, _ := strconv.Atoi(options[key]) // the daemon reports what is no number
		if files > maxLogFiles {
			return badRequest("the log option %s is more than the limit of %d", key, maxLogFiles)
		}
	}
	return checkTemplates(options["tag"])
}

func checkService(spec *swarm.ServiceSpec) error {
	var counts []*uint64
	if mode := spec.Mode.Replicated; mode != nil {
		counts = append(counts, mode.Replicas)
	}
	if mode := spec.Mode.ReplicatedJob; mode != nil {
		counts = append(counts, mode.MaxConcurrent, mode.TotalCompletions)
	}
	if slices.ContainsFunc(counts, func(count *uint64) bool { return count != nil && *count > maxReplicas }) {
		return badRequest("the service asks for more than the limit of %d tasks", maxReplicas)
	}
	if driver := spec.TaskTemplate.LogDriver; driver != nil {
		if err := checkLogOptions(driver.Options); err != nil {
			return err
		}
	}
	if task := spec.TaskTemplate.ContainerSpec; task != nil {
		return cmp.Or(checkGroups(task.Groups), checkTemplates(templatesOf(task)...))
	}
	return nil
}

// templatesOf lists the texts that Swarm runs as templates.
func templatesOf(spec *swarm.ContainerSpec) []string {
	texts := append([]string{spec.Hostname}, spec.Env...)
	for _, m := range spec.Mounts {
		texts = append(texts, m.Source, m.Target)
		if m.VolumeOptions == nil {
			continue
		}
		texts = slices.AppendSeq(texts, maps.Values(m.VolumeOptions.Labels))
		if driver := m.VolumeOptions.DriverConfig; driver != nil {
			texts = slices.AppendSeq(texts, maps.Values(driver.Options))
		}
	}
	return texts
}
