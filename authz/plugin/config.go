package plugin

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"dockgate/authz"
	"dockgate/engine/daemon"
)

const (
	defaultTimeout = 10 * time.Second
	maxTimeout     = 5 * time.Minute
)

// Config is one entry of the plugins in an AuthorizationConfiguration.
type Config struct {
	// Name is a plugin's name, or the absolute path of its socket, .spec or .json file.
	Name string `yaml:"name"`
	// Identity is the user whose calls skip this plugin, so that it can ask the daemon itself.
	Identity string        `yaml:"identity"`
	Timeout  time.Duration `yaml:"timeout"`
}

// New makes the chain of the plugins in names, and then those in configs. One that is in both
// keeps its place in names and takes its settings from configs. Nothing is contacted yet.
// daemon, if not nil, is asked for managed plugins. Errors in configs are [authz.FieldError]s.
func New(names []string, configs []Config, daemon *daemon.Client) (chain Chain, err error) {
	add := func(config Config) {
		config.Timeout = cmp.Or(config.Timeout, defaultTimeout)
		if i := slices.IndexFunc(chain, func(p *Plugin) bool { return p.Name == config.Name }); i >= 0 {
			chain[i].Config = config
		} else {
			chain = append(chain, &Plugin{Config: config, daemon: daemon})
		}
	}
	for _, name := range names {
		name = strings.TrimSpace(name)
		if err := checkName(name); err != nil {
			return nil, fmt.Errorf("DOCKGATE_AUTHORIZATION_PLUGINS: %w", err)
		}
		add(Config{Name: name})
	}
	var faults authz.Faults
	for i, config := range configs {
		at := authz.Item("plugins", i)
		if err := checkName(config.Name); err != nil {
			faults.Add(at+".name", err)
		} else if slices.ContainsFunc(configs[:i], func(c Config) bool { return c.Name == config.Name }) {
			faults.Addf(at+".name", "%q is listed twice", config.Name)
		}
		if config.Timeout < 0 || config.Timeout > maxTimeout {
			faults.Addf(at+".timeout", "must be above 0 and at most %v", maxTimeout)
		}
		add(config)
	}
	return chain, faults.Err()
}

func checkName(name string) error {
	relative := !filepath.IsAbs(name) && (strings.HasPrefix(name, ".") || strings.Contains(name, "..") || strings.Contains(name, "://"))
	if name == "" || relative || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%q is neither a plugin's name nor the absolute path of its socket, .spec or .json file", name)
	}
	return nil
}
