package proxy

import "context"

// Recover undoes what an earlier run left half-way when it was killed. It waits for the daemon.
func (g *Gateway) Recover(ctx context.Context) { g.namespaces.RecoverImages(ctx) }
