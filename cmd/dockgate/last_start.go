package main

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"
)

// startsGateway names the commands that take only the settings that they are given. Any other
// has those of the last start for defaults, so that in another shell it acts on the same gateway.
var startsGateway = []string{"serve", "plugin"}

func lastStartFile(dir string) string { return filepath.Join(dir, "last-start.json") }

// overLastStart lays the given variables over those of the last start in dir.
func overLastStart(dir string, given map[string]string) map[string]string {
	merged := map[string]string{}
	if data, err := os.ReadFile(lastStartFile(dir)); err == nil { // a user's own account cannot read it
		if err := json.Unmarshal(data, &merged); err != nil || merged == nil {
			warnf("%s is damaged until the next start, so only the settings given here count", lastStartFile(dir))
			return given
		}
	}
	if given[envPrefix+"UPSTREAM"] != "" {
		delete(merged, envPrefix+"UPSTREAM_CERT_PATH")
	}
	maps.Copy(merged, given)
	return merged
}

func (s *settings) rememberStart() {
	data, err := json.MarshalIndent(s.given, "", "  ")
	if last, _ := os.ReadFile(lastStartFile(s.Dir)); err == nil && !bytes.Equal(last, data) {
		err = atomicwriter.WriteFile(lastStartFile(s.Dir), data, 0o644)
	}
	if err != nil {
		warnf("other commands may use the settings of an earlier start: %v", err)
	}
}
