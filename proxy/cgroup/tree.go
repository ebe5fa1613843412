package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"dockgate/engine"
)

// tree is the host's cgroups, as the helper sees them.
type tree struct {
	root string
	driver
	// unified is cgroup v2. Version 1 has a hierarchy for each controller.
	unified bool
}

func openTree(root string, d driver) tree {
	return tree{root: root, driver: d, unified: exists(filepath.Join(root, "cgroup.controllers"))}
}

func (t tree) hierarchy(controller string) string {
	if t.unified {
		return t.root
	}
	return filepath.Join(t.root, controller)
}

// file is the path of one of a namespace's files. Its name starts with its controller's.
func (t tree) file(namespace, controller, suffix string) string {
	return filepath.Join(t.hierarchy(controller), t.path(namespace), controller+"."+suffix)
}

// A setting is what one file must hold for a limit to be in force.
type setting struct {
	resource
	file, value string
	// makeRoom, if set, is tried when the kernel refuses the value.
	makeRoom func()
}

func (s setting) holds() bool {
	value, err := readText(s.file)
	return err == nil && value == s.value
}

func (s setting) set() error {
	if s.holds() {
		return nil
	}
	err := write(s.file, s.value)
	if err != nil && s.makeRoom != nil {
		s.makeRoom()
		err = write(s.file, s.value)
	}
	return err
}

func number(n int64) string { return strconv.FormatInt(n, 10) }

func (t tree) settings(namespace string, a allowance, hasSwap bool) []setting {
	of := func(r resource, controller, suffix, value string) setting {
		return setting{resource: r, file: t.file(namespace, controller, suffix), value: value}
	}
	all := []setting{of(pids, "pids", "max", number(a.Pids))}
	var swap setting
	if t.unified {
		quota := "max"
		if a.NanoCPUs != None {
			quota = number(a.cpuQuota())
		}
		swap = of(memory, "memory", "swap.max", number(a.swap))
		all = append(all, of(cpus, "cpu", "max", quota+" "+number(engine.CPUPeriod)), of(memory, "memory", "max", number(a.Memory)))
	} else {
		quota := of(cpus, "cpu", "cfs_quota_us", number(a.cpuQuota()))
		quota.makeRoom = func() { lowerCPUsBelow(filepath.Dir(quota.file), a.NanoCPUs) }
		swap = of(memory, "memory", "memsw.limit_in_bytes", number(a.Memory+a.swap))
		limit := of(memory, "memory", "limit_in_bytes", number(a.Memory))
		limit.makeRoom = func() { _ = swap.set() } // which may never be the lower of the two; a failure shows in its own turn
		all = append(all, of(cpus, "cpu", "cfs_period_us", number(engine.CPUPeriod)), quota, of(memory, "memory", "use_hierarchy", "1"), limit)
	}
	if hasSwap || exists(swap.file) {
		all = append(all, swap)
	}
	return all
}

// lowerCPUsBelow brings the containers in a cgroup down to its new limit. Version 1 lets none have
// more than its parent. What fails here shows when the parent's limit is set.
func lowerCPUsBelow(parent string, limit int64) {
	for _, folder := range innermostFirst(parent) {
		file := filepath.Join(folder, "cpu.cfs_quota_us")
		quota, _ := readNumber(file)
		period, _ := readNumber(filepath.Join(folder, "cpu.cfs_period_us"))
		if limit == None || nanoCPUs(quota, period) <= limit {
			continue
		}
		if write(file, number(limit/1e4*period/1e5)) != nil { // in a short period, it is below the kernel's least
			_ = write(file, "-1")
		}
	}
}

// apply makes the namespace's cgroup, and gives it the quota or the defaults. It changes nothing if they hold.
func (t tree) apply(ctx context.Context, namespace string, quota Limits) (faults, error) {
	host, err := readMachine()
	if err != nil {
		return nil, err
	}
	allowed := host.allow(quota)
	if !slices.ContainsFunc(t.settings(namespace, allowed, host.swap > 0), func(s setting) bool { return !s.holds() }) {
		return nil, nil
	}
	if t.driver == systemd { // which would undo what it has not been told
		if err := startSlice(ctx, t.folder(namespace), allowed); err != nil {
			return nil, err
		}
	}
	for _, controller := range []string{"memory", "cpu", "pids"} {
		_ = os.Mkdir(filepath.Join(t.hierarchy(controller), t.path(namespace)), 0o755) // one that is missing shows below
	}
	found := faults{}
	for _, s := range t.settings(namespace, allowed, host.swap > 0) {
		if err := s.set(); err != nil && found[s.resource] == "" {
			found[s.resource] = explain(s, err)
		}
	}
	return found, nil
}

func explain(s setting, err error) string {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Sprintf("the host's cgroups have no %s", filepath.Base(s.file))
	case errors.Is(err, syscall.EBUSY):
		return "it uses more than that now; stop some of its containers"
	}
	return err.Error()
}

// remove takes the namespace's cgroup away, with the empty ones that builders leave in it.
func (t tree) remove(ctx context.Context, namespace string) error {
	if t.use(namespace).Pids > 0 { // to stop a slice would end them
		return errors.New("processes still run in it")
	}
	if t.driver == systemd {
		if err := removeSlice(ctx, t.folder(namespace)); err != nil {
			return err
		}
	}
	// The daemon makes it in every hierarchy, not only those with limits.
	folders, err := filepath.Glob(filepath.Join(t.hierarchy("*"), t.path(namespace)))
	for _, folder := range folders {
		for _, path := range innermostFirst(folder) {
			if failure := os.Remove(path); !errors.Is(failure, fs.ErrNotExist) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}
