//go:build !windows

package daemonjson

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"dockgate/internal/socket"
)

// Flags holds the long flags of a daemon, without their dashes, each with the value or word that follows it.
type Flags map[string]string

// ConfigFile is the path of the daemon's daemon.json.
func (f Flags) ConfigFile() string { return cmp.Or(f["config-file"], "/etc/docker/daemon.json") }

// FlagsOf reads the flags of the daemon that serves a unix:// address on this machine.
func FlagsOf(ctx context.Context, address string) (Flags, error) {
	path, local := strings.CutPrefix(address, "unix://")
	if !local {
		return nil, fmt.Errorf("%s may be on another machine", address)
	}
	pid, err := listenerOf(ctx, path)
	if err != nil {
		return nil, err
	}
	args, err := daemonArgs(pid)
	if err != nil { // systemd may have opened the socket for it
		text, _ := os.ReadFile("/var/run/docker.pid")
		pid = strings.TrimSpace(string(text))
		args, _ = daemonArgs(pid)
		if !slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "fd://") }) {
			return nil, err
		}
	}
	flags := parseFlags(args)
	if file := flags.ConfigFile(); !filepath.IsAbs(file) {
		folder, err := os.Readlink("/proc/" + pid + "/cwd")
		if err != nil {
			return nil, err
		}
		flags["config-file"] = filepath.Join(folder, file)
	}
	return flags, nil
}

func listenerOf(ctx context.Context, path string) (pid string, err error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	peer, err := socket.New(conn)
	if err != nil {
		return "", err
	}
	id, err := peer.PeerPID()
	return fmt.Sprint(id), err
}

func daemonArgs(pid string) ([]string, error) {
	text, err := os.ReadFile("/proc/" + pid + "/cmdline")
	if err != nil {
		return nil, err
	}
	args := strings.Split(string(text), "\x00")
	if filepath.Base(args[0]) != "dockerd" {
		return nil, errors.New("the socket's process is not dockerd")
	}
	return args[1:], nil
}

func parseFlags(args []string) Flags {
	flags := Flags{}
	for i, arg := range args {
		flag, long := strings.CutPrefix(arg, "--")
		name, value, joined := strings.Cut(flag, "=")
		if !long || name == "" {
			continue
		}
		if !joined && i+1 < len(args) {
			value = args[i+1]
		}
		flags[name] = value
	}
	return flags
}
