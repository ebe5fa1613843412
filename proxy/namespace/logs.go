package namespace

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/go-units"
)

const (
	// A log has as much as the daemon's driver "local" keeps, unless the daemon or the user says otherwise.
	defaultLogSize  = "20m"
	defaultLogFiles = "5"
	// mostLogBytes and mostLogFiles bound what a user can choose for one container.
	mostLogBytes = 2 * units.GB
	mostLogFiles = 100
)

// withDaemonDefaults is the configuration that the daemon would store for a container that asks for asked.
func withDaemonDefaults(asked, defaults container.LogConfig) container.LogConfig {
	merged := container.LogConfig{Type: cmp.Or(asked.Type, defaults.Type), Config: map[string]string{}}
	for key, value := range defaults.Config {
		if merged.Type == defaults.Type || strings.HasPrefix(key, "cache-") {
			merged.Config[key] = value
		}
	}
	maps.Copy(merged.Config, asked.Config)
	return merged
}

// rotation returns the options that keep a log bounded, if merged does not. The warning is set if
// they replace what the user asked for.
func rotation(asked, merged container.LogConfig) (options map[string]string, warning string) {
	sizeKey, filesKey := "max-size", "max-file"
	files := cmp.Or(merged.Config[filesKey], defaultLogFiles)
	switch merged.Type {
	case "", "none":
		return nil, ""
	case "json-file": // the only one that has no bound of its own
		if _, set := merged.Config[sizeKey]; !set {
			options = map[string]string{sizeKey: defaultLogSize, filesKey: files}
		} else {
			files = cmp.Or(merged.Config[filesKey], "1")
		}
	case "local":
	default: // the daemon keeps a copy for "docker logs"
		sizeKey, filesKey = "cache-max-size", "cache-max-file"
		files = cmp.Or(merged.Config[filesKey], defaultLogFiles)
	}
	if asked.Config[sizeKey] == "" && asked.Config[filesKey] == "" {
		return options, ""
	}
	size, badSize := units.FromHumanSize(cmp.Or(merged.Config[sizeKey], defaultLogSize))
	count, badCount := strconv.ParseInt(files, 10, 64)
	if badSize != nil || badCount != nil || count < 1 { // the daemon refuses those
		return options, ""
	}
	kept := min(count, mostLogFiles)
	if size > 0 && size <= mostLogBytes/kept && kept == count {
		return options, ""
	}
	if size <= 0 || size > mostLogBytes/kept {
		size = mostLogBytes / kept
	}
	return map[string]string{sizeKey: strconv.FormatInt(size, 10), filesKey: strconv.FormatInt(kept, 10)},
		fmt.Sprintf("In a namespace a log has at most %s in %d files, so this one gets %s=%s and %s=%d.",
			units.HumanSize(mostLogBytes), mostLogFiles, sizeKey, units.HumanSize(float64(size)), filesKey, kept)
}
