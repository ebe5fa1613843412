package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"

	"dockgate/client"
)

// callTimeout bounds one call to a gateway.
const callTimeout = 2 * time.Minute

// endpointCaller calls the endpoints of package proxy/admin.
type endpointCaller interface {
	Call(ctx context.Context, method, path string, query url.Values, in, out any) error
}

// target is what an administrative command acts on: the state folder, or a gateway.
type target struct {
	caller endpointCaller
	// remote is the gateway's address, or empty for the state folder.
	remote string
	// auditLog is DOCKGATE_AUDIT_LOG for the state folder.
	auditLog string
}

func addTargetFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("remote", false, "act on the gateway that the docker CLI uses, even if this machine has a state folder")
}

// openTarget prefers the state folder to DOCKER_HOST, so that a command means the same in every shell
// of the gateway's machine. A gateway is always named on standard error.
func openTarget(cmd *cobra.Command) (*target, error) {
	endpoint, missing := findGateway()
	if remote, _ := cmd.Flags().GetBool("remote"); remote && cmd.Flags().Changed("dir") {
		return nil, usagef("choose one of --dir and --remote")
	} else if !remote {
		if local, err := localTarget(cmd, endpoint.Host); local != nil || err != nil {
			return local, err
		}
	}
	if missing != nil {
		return nil, fmt.Errorf("%w; on a gateway's own machine, set DOCKGATE_DIR or run 'dockgate init'", missing)
	}
	fmt.Fprintf(os.Stderr, "Gateway: %s\n", printable(endpoint.Host))
	return &target{caller: endpoint, remote: endpoint.Host}, nil
}

// findGateway returns what the docker CLI's variables or context name, if they name anything.
func findGateway() (client.Endpoint, error) {
	config, err := client.FindConfig()
	if err != nil && os.Getenv("DOCKER_HOST") == "" {
		return client.Endpoint{}, err
	}
	endpoint, err := config.Endpoint()
	if err == nil && endpoint.Host == client.DefaultHost && os.Getenv("DOCKER_HOST") == "" {
		return client.Endpoint{}, client.ErrNoGateway
	}
	return endpoint, err
}

// Call sends in, unless it is nil, and decodes the answer into out, unless that is nil.
func (t *target) Call(ctx context.Context, method, path string, query url.Values, in, out any) error {
	if t.remote != "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, callTimeout)
		defer cancel()
	}
	return t.caller.Call(ctx, method, path, query, in, out)
}

// place is the flags -n and --host-wide.
type place struct {
	namespace string
	hostWide  bool
}

func (p *place) addFlags(cmd *cobra.Command, otherwise string) {
	cmd.Flags().StringVarP(&p.namespace, "namespace", "n", "", "in this namespace (default: "+otherwise+")")
	cmd.Flags().BoolVar(&p.hostWide, "host-wide", false, "outside any namespace")
	cmd.MarkFlagsMutuallyExclusive("namespace", "host-wide")
}

// query tells an endpoint where to act, and on which name, if any.
func (p *place) query(name string) url.Values {
	query := url.Values{}
	if name != "" {
		query.Set("name", name)
	}
	if p.namespace != "" {
		query.Set("namespace", p.namespace)
	}
	if p.hostWide {
		query.Set("hostWide", "true")
	}
	return query
}
