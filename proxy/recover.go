package proxy

import (
	"context"
	"net"
	"os"
)

// Recover starts to undo what an earlier run left half-way when it was killed. It is called before
// the first request. No two live gateways have the same host name and listen at the same address,
// so those tell this one's work from another's.
func (g *Gateway) Recover(ctx context.Context, listening net.Addr) error {
	host, err := os.Hostname()
	if err == nil {
		g.namespaces.ImageStore().Recover(ctx, host+" "+listening.String())
	}
	return err
}
