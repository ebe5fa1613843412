package namespace

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/docker/docker/api/types/network"

	"dockgate/engine"
	"dockgate/engine/daemon"
)

const (
	tendEvery = time.Minute
	// tendRetry is the wait after a round that failed, as when the daemon starts later than the gateway.
	tendRetry = 5 * time.Second
)

// Tend keeps the records in step with the daemon, from now until ctx ends. It also finishes a rename
// that a crash cut short, and removes idle bridges.
func (m *Manager) Tend(ctx context.Context) {
	for {
		wait := tendEvery
		err := errors.Join(m.tendAliases(ctx), m.tendNetworks(ctx), m.releaseBridges(ctx, selection{everyOwner: true}, bridgeIdle))
		switch {
		case errors.Is(err, daemon.ErrUnreachable):
			wait = tendRetry
		case err != nil && ctx.Err() == nil:
			slog.Warn("cannot bring the records of namespaces up to date", "error", err)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

func (m *Manager) tendAliases(ctx context.Context) error {
	stale, err := m.staleAliases.All()
	for _, record := range stale {
		err = errors.Join(err, m.settleAlias(ctx, record.Container, false))
	}
	return err
}

// tendNetworks records the networks that lack a record, and drops the records that nothing can need.
func (m *Manager) tendNetworks(ctx context.Context) error {
	recorded, err := m.networkRecords.All() // first, so that a network made meanwhile keeps its record
	gone := map[string]bool{}
	for _, request := range recorded {
		gone[request.Name] = true
	}
	failure := eachRow(ctx, m, engine.Network, selection{everyOwner: true}, "/networks", nil, func(item Item, n network.Summary) {
		if !gone[n.Name] && item.Name != bridge {
			err = errors.Join(err, m.networkRecords.Put(n.Name, requestLike(n)))
		}
		delete(gone, n.Name)
	})
	if failure != nil || len(gone) == 0 {
		return errors.Join(err, failure)
	}
	containers, failure := m.containerItems(ctx, selection{everyOwner: true})
	if failure != nil {
		return errors.Join(err, failure)
	}
	for _, c := range containers {
		for _, stored := range c.uses {
			delete(gone, stored)
		}
	}
	for stored := range gone {
		err = errors.Join(err, m.networkRecords.Remove(stored))
	}
	return err
}

// requestLike is the request that makes a network like n.
func requestLike(n network.Summary) network.CreateRequest {
	return network.CreateRequest{Name: n.Name, CreateOptions: network.CreateOptions{
		Driver: n.Driver, EnableIPv6: &n.EnableIPv6, IPAM: &n.IPAM, Internal: n.Internal, Attachable: n.Attachable,
		Options: n.Options, Labels: n.Labels,
	}}
}
