//go:build !windows

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/caarlos0/env/v11"
	"github.com/spf13/cobra"

	"dockgate/internal/suggest"
	"dockgate/proxy/audit"
	"dockgate/proxy/authn"
	"dockgate/tls"
)

const envPrefix = "DOCKGATE_"

// settings is every setting. A field is the variable DOCKGATE_<env> and a flag, whose name is
// the same in lower case unless a flag tag gives one. A path is made absolute.
// Each needs a row in docs/reference/settings.md.
type settings struct {
	Dir              string   `env:"DIR" path:"true" help:"the state folder, which holds pki/, policy/ and users/"`
	Listen           string   `env:"LISTEN" envDefault:"127.0.0.1:2376" help:"the host:port that clients connect to"`
	Upstream         string   `env:"UPSTREAM" envDefault:"unix:///var/run/docker.sock" help:"the daemon: unix:///PATH, or tcp://HOST:PORT with TLS; or several managers of one Swarm, with commas"`
	UpstreamCertPath string   `env:"UPSTREAM_CERT_PATH" path:"true" help:"a folder with ca.pem, cert.pem and key.pem for a tcp:// upstream"`
	TLSCert          string   `env:"TLS_CERT" path:"true" help:"a server certificate in place of the built-in one"`
	TLSKey           string   `env:"TLS_KEY" path:"true" help:"the key of that certificate"`
	TLSClientCA      string   `env:"TLS_CLIENT_CA" path:"true" help:"the CAs that sign client certificates, in place of the built-in one"`
	TLSCRL           string   `env:"TLS_CRL" path:"true" help:"certificate revocation lists, PEM or DER"`
	LoginTTL         string   `env:"LOGIN_TTL" envDefault:"7d" help:"how long a certificate from a login lasts"`
	LoginGrace       string   `env:"LOGIN_GRACE" envDefault:"30d" help:"how long after that a person can still renew it"`
	LookupUser       string   `env:"LOOKUP_USER" envDefault:"system:dockgate" help:"the user name of dockgate's own calls to the daemon"`
	Plugins          []string `env:"AUTHORIZATION_PLUGINS" flag:"authorization-plugin" help:"a Docker authorization plugin: a name, or the path of a socket or spec file (repeatable)"`
	AuditLog         string   `env:"AUDIT_LOG" path:"true" envDefault:"-" help:"the file for audit events; - is standard output"`
	AuditReads       bool     `env:"AUDIT_READS" help:"audit plain reads too"`
	MetricsListen    string   `env:"METRICS_LISTEN" help:"a host:port for /metrics, /healthz and /readyz"`
	Socket           string   `env:"SOCKET" help:"a unix socket to listen on, where the caller's account is the user"`
	Pinned           []string `env:"PINNED" help:"a listener without TLS whose callers are all one user: USER=unix://PATH or USER=tcp://HOST:PORT (repeatable)"`
	WorkloadDir      string   `env:"WORKLOAD_DIR" help:"the folder for the sockets that containers get, or off; by default sockets/ in the state folder"`
	Memory           string   `env:"MEMORY" envDefault:"512MiB" help:"the memory that the gateway stays within; the limits on users follow from it"`

	given                map[string]string // by variable, without DOCKGATE_DIR
	lastStartLost        bool
	memory               int64 // Memory, in bytes
	pins                 []authn.Pin
	loginTTL, loginGrace lifetime
}

var settingFields = slices.DeleteFunc(reflect.VisibleFields(reflect.TypeFor[settings]()), func(f reflect.StructField) bool {
	return !f.IsExported()
})

// showsAllSettings names the commands whose help lists every setting. Others list only --dir.
var showsAllSettings = []string{"serve", "init", "doctor"}

func flagName(field reflect.StructField) string {
	return cmp.Or(field.Tag.Get("flag"), strings.ToLower(strings.ReplaceAll(field.Tag.Get("env"), "_", "-")))
}

func init() {
	flags := rootCmd.PersistentFlags()
	for _, field := range settingFields {
		help := fmt.Sprintf("%s [$%s%s]", field.Tag.Get("help"), envPrefix, field.Tag.Get("env"))
		switch field.Type.Kind() {
		case reflect.Slice:
			flags.StringArray(flagName(field), nil, help)
		case reflect.Bool:
			flags.Bool(flagName(field), false, help)
		default:
			flags.String(flagName(field), field.Tag.Get("envDefault"), help)
		}
	}
	showHelp := rootCmd.HelpFunc()
	rootCmd.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		for _, field := range settingFields {
			flags.Lookup(flagName(field)).Hidden = field.Name != "Dir" && !slices.Contains(showsAllSettings, cmd.Name())
		}
		showHelp(cmd, args)
	})
}

// loadSettings reads the flags, then the environment, then the last start's settings, then the defaults.
func loadSettings(cmd *cobra.Command) (*settings, error) {
	given, err := givenSettings()
	if err != nil {
		return nil, usageError{err}
	}
	dir := given[envPrefix+"DIR"]
	delete(given, envPrefix+"DIR")
	if dir == "" {
		dir, err = defaultDir()
		if err != nil {
			return nil, usagef("%w: set DOCKGATE_DIR", err)
		}
	}
	var lost error
	if !slices.Contains(startsGateway, cmd.Name()) {
		given, lost = overLastStart(dir, given)
		if lost != nil {
			warnf("%v", lost)
		}
	}
	s, err := env.ParseAsWithOptions[settings](env.Options{Prefix: envPrefix, Environment: given})
	if wrong, ok := errors.AsType[env.ParseError](err); ok {
		field, _ := reflect.TypeFor[settings]().FieldByName(wrong.Name)
		name := envPrefix + field.Tag.Get("env")
		return nil, usagef("%s: %q is not a valid %s", name, given[name], field.Type)
	}
	err = errors.Join(err, s.check())
	if err != nil {
		return nil, usageError{err}
	}
	s.Dir = dir
	s.given = given
	s.lastStartLost = lost != nil
	return &s, nil
}

// givenSettings is the DOCKGATE_* variables with the flags laid over them. None may be empty.
func givenSettings() (map[string]string, error) {
	given := map[string]string{}
	var known []string
	var problems []error
	flags := rootCmd.PersistentFlags()
	for _, field := range settingFields {
		name := envPrefix + field.Tag.Get("env")
		known = append(known, name)
		value, set := os.LookupEnv(name)
		source := name
		if flag := flags.Lookup(flagName(field)); flag.Changed {
			value = flag.Value.String()
			set = true
			source = "--" + flag.Name
			if list, ok := flag.Value.(interface{ GetSlice() []string }); ok {
				value = strings.Join(list.GetSlice(), ",")
			}
		}
		if !set {
			continue
		}
		items := []string{value}
		if field.Type.Kind() == reflect.Slice {
			items = strings.Split(value, ",")
		}
		for i := range items {
			items[i] = strings.TrimSpace(items[i])
		}
		if slices.Contains(items, "") {
			problems = append(problems, emptyValue(source))
		}
		given[name] = strings.Join(items, ",")
		if field.Tag.Get("path") != "" && given[name] != audit.Stdout {
			path, err := filepath.Abs(given[name])
			given[name] = path
			problems = append(problems, err)
		}
	}
	warnOfUnknown(known)
	return given, errors.Join(problems...)
}

func warnOfUnknown(known []string) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, envPrefix) && !slices.Contains(known, name) {
			warnf("%s is not a setting%s", name, suggest.Hint(name, known))
		}
	}
}

// defaultDir is the platform's place for state.
func defaultDir() (string, error) {
	switch state := os.Getenv("XDG_STATE_HOME"); {
	case runtime.GOOS == "darwin":
		support, err := os.UserConfigDir()
		return filepath.Join(support, "dockgate"), err
	case os.Geteuid() == 0:
		return systemDir, nil
	case filepath.IsAbs(state):
		return filepath.Join(state, "dockgate"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "dockgate"), err
}

// withSettings makes a cobra RunE of a function that needs the settings.
func withSettings(run func(cmd *cobra.Command, s *settings, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		s, err := loadSettings(cmd)
		if err != nil {
			return err
		}
		return s.explainOnLaptop(cmd, run(cmd, s, args))
	}
}

func (s *settings) policyDir() string { return filepath.Join(s.Dir, "policy") }

// authority is the built-in CA.
func (s *settings) authority() *tls.Authority {
	return &tls.Authority{Dir: s.Dir, LookupUser: s.LookupUser}
}

// openTLS reads the server certificate and what decides which clients count.
func (s *settings) openTLS() (*tls.Server, error) {
	return tls.Open(tls.Options{
		Authority:  s.authority(),
		Cert:       s.TLSCert,
		Key:        s.TLSKey,
		ClientCA:   s.TLSClientCA,
		CRL:        s.TLSCRL,
		LookupUser: s.LookupUser,
	})
}
