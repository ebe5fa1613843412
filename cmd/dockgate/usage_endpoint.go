//go:build !windows

package main

import (
	"context"
	"net/http"
	"time"

	"dockgate/engine"
	"dockgate/proxy"
	"dockgate/proxy/admin"
	"dockgate/proxy/usage"
)

func init() {
	endpoints = append(endpoints, func(s *settings, gateway *proxy.Gateway) []admin.Endpoint {
		serve := func(ctx context.Context, call *admin.Call) (any, error) {
			snapshot, err := call.Policy()
			if err != nil {
				return nil, err
			}
			if gateway != nil {
				return gateway.Usage(ctx, call.Namespace, time.Now())
			}
			manager, err := s.openNamespaces()
			if err != nil {
				return nil, err
			}
			return manager.Usage(ctx, snapshot, call.Namespace, time.Now())
		}
		return []admin.Endpoint{{Method: http.MethodGet, Path: usage.Path, Right: engine.GetUsage, Serve: serve}}
	})
}
