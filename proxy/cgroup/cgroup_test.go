package cgroup

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestEachNamespaceHasACgroupOfItsOwn(t *testing.T) {
	for _, c := range []struct {
		driver                  driver
		namespace, parent, path string
	}{
		{cgroupfs, "team-a", "/dockgate/ns-team-a", "/dockgate/ns-team-a"},
		{cgroupfs, "tasks", "/dockgate/ns-tasks", "/dockgate/ns-tasks"},
		{systemd, "team", "dockgate-team.slice", "/dockgate.slice/dockgate-team.slice"},
		{systemd, "team--a", "dockgate-team__a.slice", "/dockgate.slice/dockgate-team__a.slice"},
	} {
		if parent, path := c.driver.parent(c.namespace), c.driver.path(c.namespace); parent != c.parent || path != c.path {
			t.Errorf("%s: got %s at %s, want %s at %s", c.namespace, parent, path, c.parent, c.path)
		}
		if name, ok := c.driver.namespace(filepath.Base(c.path)); !ok || name != c.namespace {
			t.Errorf("%s is taken for the namespace %q", c.path, name)
		}
		for _, other := range []string{"tasks", "pids.max", "docker-0123.scope"} {
			if name, ok := c.driver.namespace(other); ok {
				t.Errorf("%s is taken for the namespace %q", other, name)
			}
		}
	}
}

func TestAllowances(t *testing.T) {
	host := machine{memory: 16 << 30, swap: 4 << 30, pids: 32768}
	for quota, want := range map[Limits]allowance{
		noLimits:                    {Limits{12 << 30, None, 16384}, 3 << 30},
		{32<<30 + 1, 15e8, 100_000}: {Limits{32 << 30, 15e8, 100_000}, 0},
		{0, 0, 0}:                   {Limits{leastMemory, leastNanoCPUs, 0}, 0},
		{1 << 62, 1 << 62, 1 << 62}: {Limits{mostMemory, mostNanoCPUs, mostPids}, 0},
	} {
		if got := host.allow(quota); got != want {
			t.Errorf("for %+v: got %+v, want %+v", quota, got, want)
		}
	}
}

func TestAMissingControllerSpoilsOnlyItsOwnLimit(t *testing.T) {
	root := t.TempDir()
	folder := filepath.Join(root, cgroupfs.path("alice"))
	if err := os.MkdirAll(folder, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, file := range []string{root + "/cgroup.controllers", folder + "/pids.max", folder + "/cpu.max"} {
		if err := os.WriteFile(file, []byte("max\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	tree := openTree(root, cgroupfs)
	found, err := tree.apply(t.Context(), "alice", Limits{1 << 30, 15e8, 100})
	if err != nil {
		t.Fatal(err)
	}
	if got, want := tree.use("alice").Limits, (Limits{None, 15e8, 100}); got != want {
		t.Errorf("the limits are %+v, want %+v", got, want)
	}
	if err := (Place{quota: Limits{None, 15e8, 100}}).check(found); err != nil {
		t.Errorf("a quota without memory: %v", err)
	}
	if err := (Place{quota: Limits{1 << 30, None, None}}).check(found); err == nil || !strings.Contains(err.Error(), "no memory.max") {
		t.Errorf("a quota on memory: %v", err)
	}
}

func TestAReportOnAnIdleNamespaceReadsNoOtherAndDoesNotWait(t *testing.T) {
	cgroups := tree{root: t.TempDir(), driver: cgroupfs, unified: true}
	for namespace, count := range map[string]string{"idle": "0", "busy": "3"} {
		file := cgroups.file(namespace, "pids", "current")
		if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(count), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	ended, end := context.WithCancel(t.Context()) // so a wait fails
	end()
	if report, err := cgroups.report(ended, "idle", time.Hour); err != nil || len(report.Namespaces) != 1 {
		t.Errorf("got %+v, %v", report, err)
	}
	if _, err := cgroups.report(ended, "busy", time.Hour); err == nil {
		t.Error("the use of CPUs was not sampled")
	}
}
