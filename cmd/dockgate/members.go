//go:build !windows

package main

import (
	"path/filepath"

	"dockgate/proxy"
	"dockgate/proxy/admin"
	"dockgate/proxy/asplugin"
)

func init() {
	endpoints = append(endpoints, func(s *settings, _ *proxy.Gateway) []admin.Endpoint {
		members := &admin.Members{
			CA:            s.authority(),
			PolicyDir:     s.policyDir(),
			SocketRecords: s.socketRecords(),
			Uncertified:   []string{asplugin.Anonymous.User, s.LookupUser},
			OtherCA:       s.TLSClientCA != "" || s.lastStartLost,
			Request:       s.request,
		}
		for _, pin := range s.pins {
			members.Uncertified = append(members.Uncertified, pin.User)
		}
		return members.Endpoints()
	})
}

func (s *settings) socketRecords() string { return filepath.Join(s.Dir, "workloads") }
