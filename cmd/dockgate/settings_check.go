//go:build !windows

package main

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"dockgate/proxy/authn"
	"dockgate/tls"
)

// check reports every problem at once, and fills in the pins, the memory and the lengths of time.
func (s *settings) check() error {
	var problems []error
	require := func(holds bool, format string, args ...any) {
		if !holds {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	overTCP := false
	for _, address := range s.upstreams() {
		tcp := strings.HasPrefix(address, "tcp://")
		require(tcp || strings.HasPrefix(address, "unix:///"),
			"DOCKGATE_UPSTREAM must look like unix:///var/run/docker.sock or tcp://HOST:2376, not %q", address)
		overTCP = overTCP || tcp
	}
	require(isAddress(s.Listen), "DOCKGATE_LISTEN must look like 127.0.0.1:2376 or :2376, not %q", s.Listen)
	require(s.MetricsListen == "" || isAddress(s.MetricsListen), "DOCKGATE_METRICS_LISTEN must look like 127.0.0.1:9376 or :9376, not %q",
		s.MetricsListen)
	require(overTCP == (s.UpstreamCertPath != ""),
		"a tcp:// DOCKGATE_UPSTREAM and DOCKGATE_UPSTREAM_CERT_PATH go together: set both or neither")
	require((s.TLSCert == "") == (s.TLSKey == ""), "DOCKGATE_TLS_CERT and DOCKGATE_TLS_KEY go together: set both or neither")
	require(!strings.HasPrefix(s.LookupUser, tls.LocalPrefix),
		"DOCKGATE_LOOKUP_USER cannot start with %q, which is kept for local accounts", tls.LocalPrefix)
	require(s.Socket == "" || filepath.IsAbs(s.Socket),
		"DOCKGATE_SOCKET must be an absolute path, such as /run/dockgate/docker.sock, not %q", s.Socket)
	if s.WorkloadDir != "" && s.WorkloadDir != workloadsOff {
		require(filepath.IsAbs(s.WorkloadDir) && !strings.Contains(s.WorkloadDir, ":"),
			"DOCKGATE_WORKLOAD_DIR must be an absolute path with no colon, or off, not %q", s.WorkloadDir)
		require(len(s.upstreams()) == 1 && !overTCP,
			"DOCKGATE_WORKLOAD_DIR needs the daemon on this host: DOCKGATE_UPSTREAM must be one unix:// socket")
	}
	s.memory = parseMemory(s.Memory)
	require(s.memory >= leastMemory, "DOCKGATE_MEMORY must be a size of at least 256MiB, such as 2GiB, not %q", s.Memory)
	require(s.loginTTL.Set(s.LoginTTL) == nil && time.Duration(s.loginTTL) >= time.Second,
		"DOCKGATE_LOGIN_TTL must be a length of time such as 12h or 7d, not %q", s.LoginTTL)
	require(s.LoginGrace == "0" || s.loginGrace.Set(s.LoginGrace) == nil,
		"DOCKGATE_LOGIN_GRACE must be 0 or a length of time such as 30d, not %q", s.LoginGrace)
	for _, text := range s.Pinned {
		pin, err := authn.ParsePin(text, s.LookupUser)
		require(err == nil, "DOCKGATE_PINNED: %w", err)
		s.pins = append(s.pins, pin)
	}
	return errors.Join(problems...)
}

func isAddress(address string) bool {
	_, port, splitErr := net.SplitHostPort(address)
	_, err := strconv.ParseUint(port, 10, 16)
	return splitErr == nil && err == nil
}
