//go:build !windows

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/moby/sys/atomicwriter"
)

// startsGateway names the commands that take only the settings that they are given. Any other
// has those of the last start for defaults, so that in another shell it acts on the same gateway.
var startsGateway = []string{"serve", "plugin"}

func lastStartFile(dir string) string { return filepath.Join(dir, "last-start.json") }

// overLastStart lays the given variables over those of the last start in dir. If those cannot be
// read, it returns the given ones and the cause.
func overLastStart(dir string, given map[string]string) (map[string]string, error) {
	var last map[string]string
	data, err := os.ReadFile(lastStartFile(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return given, nil
	} else if err == nil {
		err = json.Unmarshal(data, &last)
	}
	if err != nil || last == nil {
		return given, fmt.Errorf("%s is unreadable or damaged, so only the settings given here count", lastStartFile(dir))
	}
	const upstream = envPrefix + "UPSTREAM"
	if given[upstream] != "" && given[upstream] != last[upstream] { // these went with the other daemon
		delete(last, envPrefix+"UPSTREAM_CERT_PATH")
		delete(last, envPrefix+"WORKLOAD_DIR")
	}
	maps.Copy(last, given)
	return last, nil
}

// rememberStart is for a start that has succeeded: one that fails may be beside a gateway that runs.
func (s *settings) rememberStart() {
	data, err := json.MarshalIndent(s.given, "", "  ")
	if last, _ := os.ReadFile(lastStartFile(s.Dir)); err == nil && !bytes.Equal(last, data) {
		err = atomicwriter.WriteFile(lastStartFile(s.Dir), data, 0o644)
	}
	if err != nil {
		warnf("other commands may use the settings of an earlier start: %v", err)
	}
}
