package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dockgate/integration/testbed"
)

func TestDoctorFixWritesAFileThatTheDaemonStartsWith(t *testing.T) {
	t.Parallel()
	engine := testbed.NewEngine(t, testbed.EngineOptions{Flags: []string{"--live-restore=false"}})
	if engine.RootID != 0 {
		t.Skip("the engine needs no fix for its user IDs")
	}
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine})
	raw, file := engine.Raw(t), engine.ConfigFile()
	const before = `{"labels": ["site=a&b"], "log-opts": {"tag": "own"}}`
	testbed.Check(t, os.WriteFile(file, []byte(before), 0o600))
	testbed.Check(t, os.Chmod(file, 0o640))
	if report := gate.Run(t, "doctor"); !strings.Contains(report, "warn  user IDs") {
		t.Errorf("before the fix:\n%s", report)
	}

	for _, answer := range []string{"", "n\n"} {
		shown := gate.Command("doctor", "--fix").WithStdin(answer).Fails(t, "nothing was written").Stdout
		if !containsEvery(shown, `+ userns-remap: "default"`, "HIDES WHAT THE DAEMON HOLDS NOW: 1 images", `"site=a&b"`,
			"live-restore is not added: the daemon runs with the flag --live-restore", file+" would be") {
			t.Errorf("it shows:\n%s", shown)
		}
	}
	gate.Command("doctor", "--fix", "--yes", "--skip", "userns").Fails(t, "unknown key")
	gate.Command("doctor", "--yes").Fails(t, "need --fix")
	wantText(t, "the file without a confirmation", textOf(file), before)

	gate.Command("doctor", "--fix").WithStdin("y\n").OK(t)
	backups, err := filepath.Glob(file + ".*")
	if err != nil || len(backups) != 1 || textOf(backups[0]) != before {
		t.Fatalf("beside the file are %q (%v), want one backup", backups, err)
	}
	wantLines(t, "the modes", testbed.Command("stat", "-c", "%a", file, backups[0]).OK(t), "640", "640")
	raw.Docker(t, "image", "inspect", testbed.Image) // as the daemon was not restarted

	engine.Stop(t)
	engine.Start(t)
	if info := raw.Docker(t, "info", "-f", "{{.SecurityOptions}} {{.Labels}} {{.Images}}"); !containsEvery(info, "name=userns", "[site=a&b] 0") {
		t.Errorf("after the restart: %s", info)
	}
	if report := gate.Run(t, "doctor"); !strings.Contains(report, "ok    user IDs") || strings.Contains(report, `"icc"`) {
		t.Errorf("after the fix:\n%s", report)
	}
	if again := gate.Run(t, "doctor", "--fix", "--yes"); !strings.Contains(again, "There is nothing to add") {
		t.Errorf("a second time:\n%s", again)
	}

	// The backup brings back what was hidden.
	engine.Stop(t)
	testbed.Check(t, os.Rename(backups[0], file))
	engine.Start(t)
	raw.Docker(t, "image", "inspect", testbed.Image)
}

func TestDoctorFixLeavesAChosenContainerdStoreAlone(t *testing.T) {
	t.Parallel()
	engine := testbed.NewEngine(t, testbed.EngineOptions{ContainerdStore: true})
	gate := testbed.NewGateway(t, testbed.GatewayOptions{Engine: engine, Stopped: true})
	shown := gate.Run(t, "doctor", "--fix", "--yes", "--skip", "icc")
	written := textOf(engine.ConfigFile())
	if !strings.Contains(shown, "userns-remap is not added") || strings.Contains(written, "userns-remap") || strings.Contains(written, "icc") {
		t.Errorf("it shows:\n%s\nand writes:\n%s", shown, written)
	}
	engine.Stop(t)
	engine.Start(t)
	wantText(t, "live-restore", engine.Raw(t).Docker(t, "info", "-f", "{{.LiveRestoreEnabled}}"), "true")

	// Nor does it add what the daemon would refuse beside a key that is there.
	for text, want := range map[string]string{
		`{"iptables": false}`: "icc", `{"log-driver": "journald"}`: "log-opts", `{"storage-driver": "overlayfs"}`: "userns-remap",
	} {
		file := testbed.Files(t, map[string]string{"daemon.json": text}) + "/daemon.json"
		if shown := gate.Run(t, "doctor", "--fix", "--yes", "--daemon-config", file); !strings.Contains(shown, want+" is not added") {
			t.Errorf("beside %s it shows:\n%s", text, shown)
		}
	}

	// Where the store is only the engine's default, the file can choose the classic one.
	own := testbed.Files(t, nil) + "/new/daemon.json"
	gate.Run(t, "doctor", "--fix", "--yes", "--daemon-config", own)
	engine.Stop(t)
	testbed.Check(t, os.Rename(own, engine.ConfigFile()))
	engine.Start(t)
	if info := engine.Raw(t).Docker(t, "info", "-f", "{{.SecurityOptions}}"); engine.RootID == 0 && !strings.Contains(info, "name=userns") {
		t.Errorf("with a new file: %s", info)
	}
}
