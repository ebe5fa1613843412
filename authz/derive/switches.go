package derive

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"dockgate/internal/suggest"
	"dockgate/internal/yamlfile"
)

// sections each open the paths that start with their name.
var sections = strings.Fields(`AUTH BUILD COMMIT CONFIGS CONTAINERS DISTRIBUTION EVENTS EXEC GRPC IMAGES INFO
	NETWORKS NODES PING PLUGINS SECRETS SERVICES SESSION SWARM SYSTEM TASKS VERSION VOLUMES`)

// actions open these subresources of containers without POST.
var actions = map[string][]string{
	"ALLOW_RESTARTS": {"stop", "restart", "kill"},
	"ALLOW_START":    {"start"}, "ALLOW_STOP": {"stop"}, "ALLOW_PAUSE": {"pause"}, "ALLOW_UNPAUSE": {"unpause"},
}

// gates each guard one subresource of containers in LinuxServer's image, on top of CONTAINERS.
var gates = map[string]string{
	"archive": "ALLOW_ARCHIVE", "changes": "ALLOW_CHANGES", "export": "ALLOW_EXPORT", "logs": "ALLOW_LOGS", "top": "ALLOW_TOP",
}

var (
	switchNames = slices.Concat(sections, slices.Collect(maps.Keys(actions)), slices.Collect(maps.Values(gates)), []string{"POST"})
	// otherSettings are those of the two images that grant nothing.
	otherSettings = strings.Fields("LOG_LEVEL SOCKET_PATH DISABLE_IPV6 BIND_CONFIG TZ PUID PGID PATH")
)

// Switches holds the switches that were set, on or off.
type Switches map[string]bool

// on also knows which switches both images turn on by default.
func (s Switches) on(name string) bool {
	value, set := s[name]
	return value || !set && (name == "EVENTS" || name == "PING" || name == "VERSION")
}

func (s Switches) set(name, value string) error {
	number, err := strconv.ParseUint(value, 10, 32)
	if err != nil {
		return fmt.Errorf("%s is %.40q; write 1 or 0", name, value)
	}
	s[name] = number != 0
	return nil
}

var errNoSwitches = errors.New("no switch of docker-socket-proxy is set, such as CONTAINERS=1")

// FromEnvironment picks the switches out of NAME=value pairs.
func FromEnvironment(pairs []string) (Switches, error) {
	switches := Switches{}
	var faults []error
	for _, pair := range pairs {
		if name, value, _ := strings.Cut(pair, "="); slices.Contains(switchNames, name) {
			faults = append(faults, switches.set(name, value))
		}
	}
	if len(faults) == 0 {
		return nil, errNoSwitches
	}
	return switches, errors.Join(faults...)
}

// setting matches a line of an env file, a shell script, or the environment of a Compose service.
var setting = regexp.MustCompile(`^(?:export\s+|-\s+)?["']?(\w+)["']?\s*[=:]\s*["']?(.*?)["']?(?:\s+#.*)?$`)

// oneLine matches a Compose environment that is written in braces or brackets.
var oneLine = regexp.MustCompile(`^environment:\s*[{[](.*?)[\]}](?:\s+#.*)?$`)

// settings yields each setting in a file, with the number of its line.
func settings(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for number, line := range yamlfile.Lines(text) {
			items := []string{line}
			if list := oneLine.FindStringSubmatch(line); list != nil {
				items = strings.Split(list[1], ",")
			}
			for _, item := range items {
				item = strings.TrimSpace(item)
				if item != "" && item != "environment:" && !yield(number, item) {
					return
				}
			}
		}
	}
}

// FromFile reads the switches in an env file. The warnings are about names that it skipped.
func FromFile(name, text string) (switches Switches, warnings []string, err error) {
	const maxReported = 50
	switches = Switches{}
	var faults []error
	for number, line := range settings(text) {
		var fault error
		switch parts := setting.FindStringSubmatch(line); {
		case parts == nil:
			fault = errors.New("expected NAME=value, in UTF-8")
		case slices.Contains(switchNames, parts[1]):
			before, repeated := switches[parts[1]]
			fault = switches.set(parts[1], parts[2])
			if repeated && before != switches[parts[1]] {
				fault = fmt.Errorf("%s is set both on and off; keep one line", parts[1])
			}
		case slices.Contains(otherSettings, parts[1]) || strings.HasPrefix(parts[1], "LIBPOD_") && parts[2] == "0":
		case len(warnings) < maxReported:
			warnings = append(warnings, fmt.Sprintf("%s:%d: skipped: %v", name, number, suggest.Unknown("switch", parts[1], switchNames)))
		}
		if fault != nil && len(faults) < maxReported {
			faults = append(faults, fmt.Errorf("%s:%d: %w", name, number, fault))
		}
	}
	if len(faults)+len(switches) == 0 {
		return nil, warnings, fmt.Errorf("%s: %w", name, errNoSwitches)
	}
	return switches, warnings, errors.Join(faults...)
}
